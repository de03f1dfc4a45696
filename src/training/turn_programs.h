#pragma once

#include <deque>
#include <map>

#include "backends/backend.h"
#include "training/crew.h"
#include "training/step_plan.h"

namespace skewline::train {

/// The turns of this process's stages, compiled for its devices.
class TurnPrograms {
 public:
  /// What a micro-batch carries, by place. The first places are the plan's inputs.
  using Values = std::vector<Datum>;

  /// Values that one turn makes for another stage.
  struct Crossing {
    int from_turn;
    int to_stage;
    /// The first that needs one of them.
    int to_turn;
    std::vector<size_t> places{};
  };

  /// `resident` are the inputs that all micro-batches share. Those that are states change in place.
  TurnPrograms(const StepPlan& plan, const Crew& crew, std::vector<Tensor> resident);

  size_t place_count() const { return places_.size(); }
  const std::vector<Crossing>& crossings() const { return crossings_; }

  /// Leaves what later turns need, and the outputs that are no states.
  void run(int turn, Values& values);
  /// Drops what the turn left only for other ranks.
  void release_sent(int turn, Values& values) const;
  /// An output of the plan, unless another process made it.
  std::optional<Tensor> output(const Values& values, size_t index) const;

  std::deque<Device>& devices() { return devices_; }

 private:
  struct Call {
    std::unique_ptr<Program> program;
    std::vector<size_t> inputs{};
    std::vector<size_t> outputs{};
    std::vector<size_t> released{};
  };

  size_t place_of(const Value* value) { return places_.try_emplace(value, places_.size()).first->second; }
  Call compile(std::span<Node* const> part, Device& device);
  void find_crossings();
  void find_last_uses();

  const StepPlan& plan_;
  const Crew& crew_;
  std::vector<Tensor> resident_;
  std::unordered_map<const Value*, size_t> places_;
  /// From the place of each state's new value to its input.
  std::map<size_t, size_t> states_;
  std::deque<Device> devices_;
  std::vector<std::vector<Call>> turns_;
  std::vector<Crossing> crossings_;
  /// By turn.
  std::vector<std::vector<size_t>> only_sent_;
};

}  // namespace skewline::train
