#include "planner/training/training_steps.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "compiler/assign_backends.h"
#include "ops/op_info.h"
#include "schedule/training/training_models.h"

namespace skewline::train {
namespace {

using enum OpClass;
using Kind = Step::Kind;

/// Unlike a session's parts these keep the order of the nodes, which decides how much memory they need. A
/// part ends where the backend changes, and before a shape that depends on data which the part computes.
std::vector<Part> parts_in_order(const std::vector<Node*>& nodes) {
  std::vector<Part> parts;
  std::unordered_set<const Value*> data;
  for (Node* node : nodes) {
    const Backend& backend = *backends()[node->placement.backend];
    bool ends = parts.empty() || parts.back().back()->placement.backend != node->placement.backend;
    for (size_t slot = 0; slot < node->inputs().size(); ++slot)
      ends = ends || (backend.plans_on(*node, slot) && data.contains(node->input(slot)));
    if (ends) {
      parts.emplace_back();
      data = {};
    }
    parts.back().push_back(node);
    const auto is_data = [&](const Value* value) {
      return data.contains(value) || !(value->is_constant() || value->elements);
    };
    if (!has_trait(*node, Trait::ReadsShape) && std::ranges::any_of(node->operands(), is_data))
      std::ranges::copy(node->outputs(), std::inserter(data, data.end()));
  }
  return parts;
}

/// By turn, what one rank receives before it and sends after it.
struct TurnRoutes {
  std::vector<std::vector<Route>> sources;
  std::vector<std::vector<Route>> targets;
};

/// All that one turn makes for another stage is one message, which the first turn that needs any of it takes.
TurnRoutes routes_between_turns(const BothPasses& both, RankPlace place, SlotAssigner& slots) {
  struct Transfer {
    int to_turn;
    std::vector<const Value*> values{};
    std::unordered_set<const Value*> known{};
  };
  std::map<std::pair<int, int>, Transfer> by_turn_and_stage;
  std::unordered_map<const Node*, int> turn_of;
  for (int turn = 0; turn < both.passes.turns(); ++turn) {
    const int stage = both.passes.stage_of_turn(turn);
    for (const Node* node : both.turns[turn]) {
      turn_of[node] = turn;
      for (const Value* operand : node->operands()) {
        if (!operand->producer() || operand->producer()->placement.stage == stage) continue;
        Transfer& transfer =
            by_turn_and_stage.try_emplace({turn_of.at(operand->producer()), stage}, turn).first->second;
        if (transfer.known.insert(operand).second) transfer.values.push_back(operand);
      }
    }
  }
  TurnRoutes routes{std::vector<std::vector<Route>>(both.turns.size()),
                    std::vector<std::vector<Route>>(both.turns.size())};
  for (const auto& [key, transfer] : by_turn_and_stage) {
    const auto [from_turn, to_stage] = key;
    const int from_stage = both.passes.stage_of_turn(from_turn);
    if (from_stage != place.stage && to_stage != place.stage) continue;
    Route& route = to_stage == place.stage
                       ? routes.sources[transfer.to_turn].emplace_back(place.first_rank + from_stage)
                       : routes.targets[from_turn].emplace_back(place.first_rank + to_stage);
    route.channel = kFirstTurnChannel + from_turn;
    for (const Value* value : transfer.values) route.slots.push_back(slots.slot_of(value));
  }
  return routes;
}

std::string name_of_turn(const Passes& passes, int turn) {
  const char* pass = turn < passes.stages - 1 ? "forward"
                     : turn < passes.stages   ? "forward and backward"
                                              : "backward";
  return text("stage {} {}", passes.stage_of_turn(turn), pass);
}

class TrainingPlanner {
 public:
  TrainingPlanner(const BothPasses& both, const DeviceLayout& layout, std::optional<RankPlace> place)
      : both_(both),
        passes_(both.passes),
        place_(place),
        mapping_{.module = both.module, .layout = layout, .weights = both.weights},
        slots_(mapping_.graph(), false),
        lanes_(lanes_of(layout)),
        deferred_(find_deferred_nodes(mapping_.graph(), passes_)),
        forward_steps_(passes_.stages) {
    for (const Node* node : mapping_.graph().nodes()) mapping_.stage_of_node.push_back(node->placement.stage);
    mapping_.stages.resize(passes_.stages);
    place_outputs();
    if (place) routes_ = routes_between_turns(both, *place, slots_);
  }

  ExecutionPlan plan() && {
    const int last = passes_.turns() - 1;
    builder_.append({Kind::Load, "load"}, {IoBefore, place_ ? place_->stage : 0});
    for (int turn = 0; turn <= last; ++turn) {
      if (runs(passes_.stage_of_turn(turn))) add_turn(turn);
    }
    // A micro-batch has ended when all that was put off has, which only a step of no work can wait for.
    const int piece = weight_steps_.empty() ? ZeroBubble::kTurn : ZeroBubble::kEnd;
    if (!weight_steps_.empty()) {
      const size_t end = builder_.append({Kind::Compute, "end", 0}, {Compute, last, piece});
      for (const size_t step : weight_steps_) builder_.connect(step, end);
    }
    builder_.append({Kind::Store, "store"}, {IoAfter, last, piece});
    slots_.release_early(builder_.steps());
    for (const size_t step : weight_steps_) keep_inputs_of(step);
    Timetable timetable = std::move(builder_).schedule(*unroll_model());
    timetable.lanes = std::move(lanes_);
    return {std::move(mapping_), std::move(timetable), std::move(slots_.slots)};
  }

 private:
  bool runs(int stage) const { return !place_ || place_->stage == stage; }

  std::unique_ptr<UnrollModel> unroll_model() const {
    if (passes_.pipeline == Pipeline::ZeroBubble) return std::make_unique<ZeroBubble>(passes_.stages);
    if (passes_.pipeline == Pipeline::Interleaved)
      return std::make_unique<InterleavedStages>(passes_.stages,
                                                 static_cast<int>(mapping_.layout.devices.size()));
    return std::make_unique<OneForwardOneBackward>(passes_.stages);
  }

  void place_outputs() {
    slots_.slots.are_recycled = true;
    const std::vector<Value*>& outputs = mapping_.graph().outputs();
    for (const Value* output : std::span(outputs).first(both_.results)) {
      const bool is_here =
          output->is_constant() || runs(output->producer() ? mapping_.stage_of(*output->producer()) : 0);
      slots_.slots.results.push_back(is_here ? slots_.slot_of(output) : slots_.add());
    }
    for (const BothPasses::Holding& holding : both_.holdings)
      slots_.slots.accumulators.push_back(
          {holding.state_input, slots_.slot_of(outputs[holding.state_output])});
  }

  Step computing(std::string name, int stage, const std::vector<Node*>& nodes) {
    Step step{Kind::Compute, std::move(name), mapping_.layout.device_of_stage[stage], stage};
    for (const Part& part : parts_in_order(nodes)) {
      step.calls.push_back(slots_.call_of(part));
      mapping_.stages[stage].push_back(part);
    }
    return step;
  }

  void add_turn(int turn) {
    const int stage = passes_.stage_of_turn(turn);
    const std::string name = name_of_turn(passes_, turn);
    if (routes_ && !routes_->sources[turn].empty()) {
      // A receive waits for another rank, and so must not hold up the lane that feeds that rank.
      const size_t io_lane = add_io_lane(lanes_, [&](size_t) { return "messages for " + name; });
      builder_.append({.kind = Kind::Receive,
                       .name = "receive for " + name,
                       .lane = io_lane,
                       .routes = {routes_->sources[turn]}},
                      {InlineIoBefore, turn}, MemorySpace::OtherRank);
    }
    std::vector<Node*> awaited;
    std::vector<Node*> put_off;
    for (Node* node : both_.turns[turn]) (deferred_.contains(node) ? put_off : awaited).push_back(node);
    size_t step = builder_.append(computing(name, stage, awaited), {Compute, turn});
    if (turn == stage)
      forward_steps_[stage] = step;
    else
      builder_.connect(forward_steps_[stage], step,
                       builder_.add(StepBuffer{text("stash of stage {}", stage)}));
    if (routes_ && !routes_->targets[turn].empty()) {
      step = builder_.append({.kind = Kind::Send,
                              .name = "send from " + name,
                              .lane = builder_[step].lane,
                              .routes = {routes_->targets[turn]}},
                             {InlineIoAfter, turn});
    }
    if (put_off.empty()) return;
    const size_t weights = weight_steps_.emplace_back(builder_.add(
        computing(text("stage {} weights", stage), stage, put_off), {Compute, turn, ZeroBubble::kWeights}));
    if (step != forward_steps_[stage]) builder_.connect(step, weights);
    builder_.connect(forward_steps_[stage], weights,
                     builder_.add(StepBuffer{text("for the weights of stage {}", stage)}));
  }

  /// The steps that are listed after one that was put off may run before it, and must not release what it
  /// reads.
  void keep_inputs_of(size_t step) {
    std::unordered_set<size_t> read;
    for (const Call& call : builder_[step].calls) read.insert(call.inputs.begin(), call.inputs.end());
    for (Step& later : std::span(builder_.steps()).subspan(step + 1)) {
      for (Call& call : later.calls)
        std::erase_if(call.released, [&](size_t slot) { return read.contains(slot); });
    }
  }

  const BothPasses& both_;
  const Passes& passes_;
  std::optional<RankPlace> place_;
  Mapping mapping_;
  SlotAssigner slots_;
  std::vector<std::vector<Lane>> lanes_;
  std::unordered_set<const Node*> deferred_;
  std::optional<TurnRoutes> routes_;
  TimetableBuilder builder_;
  /// By stage.
  std::vector<size_t> forward_steps_;
  std::vector<size_t> weight_steps_;
};

}  // namespace

ExecutionPlan schedule_training(const BothPasses& both, const DeviceLayout& layout,
                                std::optional<RankPlace> place) {
  return TrainingPlanner(both, layout, place).plan();
}

}  // namespace skewline::train
