#pragma once

#include <deque>
#include <optional>
#include <variant>

#include "backends/backend.h"
#include "planner/plan.h"
#include "runtime/carried_state.h"
#include "runtime/pipeline.h"
#include "runtime/stage_timer.h"
#include "runtime/weight_stream.h"

namespace skewline {

/// A plan made real: its devices, a program for each part in each replica, and the pipeline that runs them.
/// Requests go in as the model's inputs, and come out as its outputs.
class Executable {
 public:
  /// With `measures`, it times the kernels of its first few requests.
  Executable(Plan plan, Trace& trace, bool measures);

  const Plan& plan() const { return plan_; }
  Pipeline& pipeline() { return *pipeline_; }

  /// Each node's time on one thread. It is given once, when all stages have been measured.
  std::optional<std::unordered_map<const Node*, double>> take_measurements();

  /// Runs a request, and times each kernel. No other request may be in flight.
  std::vector<KernelTime> profile(Pipeline::Values inputs);

 private:
  /// One part, and where its values are among those that a request carries.
  struct Call {
    const Part* part;
    /// By replica.
    std::vector<std::unique_ptr<Program>> programs{};
    std::vector<size_t> inputs{};
    std::vector<size_t> outputs{};
    /// Values that nothing later needs.
    std::vector<size_t> released{};
    /// Where the handle on its uploaded inputs is.
    std::optional<size_t> upload{};
    /// Its number in its stage's stream of weights, if it has no program of its own.
    std::optional<size_t> load{};
  };

  size_t place_of(const Value* value) { return places_.try_emplace(value, places_.size()).first->second; }
  void add_call(const Part& part, size_t stage);
  void find_last_uses();
  std::unique_ptr<Program> compile(const Part& part, size_t replica);
  void start_pipeline(Trace& trace);
  void upload(size_t replica, const Call& call, Pipeline::Values& values) const;
  void run_stage(size_t replica, size_t stage, std::span<Pipeline::Job> jobs);
  static std::vector<Datum> arguments_of(const Call& call, const Pipeline::Values& values);
  Pipeline::Values collect_outputs(Pipeline::Values values) const;

  Plan plan_;
  std::deque<Device> devices_;
  std::unordered_map<const Value*, size_t> places_;
  std::vector<std::vector<Call>> stages_;
  /// By stage.
  std::vector<std::vector<CarriedState>> states_;
  /// By stage, or empty.
  std::deque<StageTimer> timers_;
  bool has_given_measurements_ = false;
  /// A place among the values, or a constant.
  std::vector<std::variant<size_t, Tensor>> outputs_;
  size_t value_count_ = 0;
  /// By stage, or empty.
  std::deque<WeightStream> weights_;
  /// Last, so that its threads end before what they use does.
  std::optional<Pipeline> pipeline_;
};

}  // namespace skewline
