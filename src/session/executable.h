#pragma once

#include <deque>
#include <unordered_map>

#include "backends/backend.h"
#include "runtime/pipeline.h"
#include "session/compile.h"

namespace skewline {

/// A plan made real: its devices, a program for each part, and the pipeline that runs them. Requests go in as
/// the model's inputs, and come out as its outputs.
class Executable {
 public:
  explicit Executable(const Plan& plan);

  Pipeline& pipeline() { return *pipeline_; }

  /// Runs a request, and times each kernel. No other request may be in flight.
  std::vector<KernelTime> profile(Pipeline::Values inputs);

 private:
  /// One program, and where its values are among those that a request carries.
  struct Call {
    std::unique_ptr<Program> program;
    std::vector<size_t> inputs{};
    std::vector<size_t> outputs{};
    /// Values that nothing later needs.
    std::vector<size_t> released{};
  };

  void find_last_uses();
  void run_stage(size_t stage, Pipeline::Values& values) const;
  Pipeline::Values collect_outputs(Pipeline::Values values) const;

  std::deque<Device> devices_;
  std::vector<std::vector<Call>> stages_;
  size_t value_count_ = 0;
  /// A place among the values, or a constant.
  std::vector<std::variant<size_t, Tensor>> outputs_;
  /// Last, so that its threads end before what they use does.
  std::optional<Pipeline> pipeline_;
};

}  // namespace skewline
