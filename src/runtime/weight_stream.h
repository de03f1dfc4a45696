#pragma once

#include "backends/backend.h"
#include "runtime/pipeline.h"

namespace skewline {

/// Programs that are needed in turn, over and over, and whose weights are the overlapped input of that loop:
/// an IO lane loads the next while the caller runs this one.
class WeightStream {
 public:
  using Load = std::function<std::unique_ptr<Program>()>;

  WeightStream(const std::string& name, Trace& trace);

  /// Returns its number.
  size_t add(Load load);

  /// The caller has dropped the one that it took before, so that at most two are in memory.
  std::unique_ptr<Program> take(size_t number);

 private:
  void start(size_t number);

  std::vector<Load> loads_;
  size_t next_ = 0;
  std::unique_ptr<Program> loaded_;
  std::future<Pipeline::Values> pending_;
  Pipeline lane_;
};

/// Gives a graph views of its weights, so that what is computed or aligned from them goes when it does, and
/// has the disk start on them.
void borrow_weights(Graph& graph);

}  // namespace skewline
