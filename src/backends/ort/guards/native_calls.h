#pragma once

#include <exception>
#include <list>

#include "backends/backend.h"
#include "backends/ort/library.h"

namespace skewline::ort {

/// Custom operators through which ONNX Runtime calls our kernels. A node for which we have a kernel, and the
/// library none that is known to agree, becomes one. So its result is the same wherever it runs, even inside
/// a subgraph, and the part is not cut. The object must outlive the library's session.
class NativeCalls {
 public:
  explicit NativeCalls(Device& device);
  NativeCalls(const NativeCalls&) = delete;
  NativeCalls& operator=(const NativeCalls&) = delete;
  ~NativeCalls();

  /// Fuses each such node with the elementwise ones around it, which then need no pass of their own.
  static void gather(Module& part);

  /// Replaces the nodes in all of the part's graphs.
  void take_over(Module& part);

  void register_with(Ort::SessionOptions& options);

  /// After a failed run, throws what one of our kernels threw, if that was the cause.
  void rethrow_failure();

 private:
  class Call;

  void replace(Node& node);

  Device& device_;
  /// Runs small work, for which it does not pay to wake our threads while the library's spin.
  Device calling_thread_{{"calling thread"}, device_.budget()};
  std::list<Call> calls_;
  Ort::CustomOpDomain domain_;
  std::exception_ptr failure_;
};

}  // namespace skewline::ort
