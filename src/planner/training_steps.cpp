#include "planner/training_steps.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "compiler/assign_backends.h"
#include "ops/op_info.h"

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

}  // namespace

ExecutionPlan schedule_training(const BothPasses& both, const DeviceLayout& layout,
                                std::optional<RankPlace> place) {
  const Passes& passes = both.passes;
  const auto runs = [&](int stage) { return !place || place->stage == stage; };
  Mapping mapping{both.module, layout};
  for (const Node* node : mapping.graph().nodes()) mapping.stage_of_node.push_back(node->placement.stage);
  mapping.stages.resize(passes.stages);

  SlotAssigner slots(mapping.graph(), false);
  slots.slots.are_recycled = true;
  const std::vector<Value*>& outputs = mapping.graph().outputs();
  for (const Value* output : std::span(outputs).first(ForwardPass::kFirstStatistic)) {
    const bool is_here =
        output->is_constant() || runs(output->producer() ? mapping.stage_of(*output->producer()) : 0);
    slots.slots.results.push_back(is_here ? slots.slot_of(output) : slots.add());
  }
  for (const BothPasses::Holding& holding : both.holdings)
    slots.slots.accumulators.push_back({holding.state_input, slots.slot_of(outputs[holding.state_output])});
  const std::optional<TurnRoutes> routes =
      place ? std::optional(routes_between_turns(both, *place, slots)) : std::nullopt;

  std::vector<std::vector<Lane>> lanes = lanes_of(layout);
  TimetableBuilder builder;
  builder.append({Kind::Load, "load"}, {IoBefore, place ? place->stage : 0});
  std::vector<size_t> forward_step(passes.stages);
  for (int turn = 0; turn < passes.turns(); ++turn) {
    const int stage = passes.stage_of_turn(turn);
    if (!runs(stage)) continue;
    const std::string name = name_of_turn(passes, turn);
    const size_t lane = layout.device_of_stage[stage];
    if (routes && !routes->sources[turn].empty()) {
      // A receive waits for another rank, and so must not hold up the lane that feeds that rank.
      const size_t io_lane = add_io_lane(lanes, [&](size_t) { return "messages for " + name; });
      builder.append({.kind = Kind::Receive,
                      .name = "receive for " + name,
                      .lane = io_lane,
                      .routes = {routes->sources[turn]}},
                     {InlineIoBefore, turn}, MemorySpace::OtherRank);
    }
    Step compute{Kind::Compute, name, lane, stage};
    for (const Part& part : parts_in_order(both.turns[turn])) {
      compute.calls.push_back(slots.call_of(part));
      mapping.stages[stage].push_back(part);
    }
    const size_t step = builder.append(std::move(compute), {Compute, turn});
    if (turn == stage)
      forward_step[stage] = step;
    else
      builder.connect(forward_step[stage], step, builder.add(StepBuffer{text("stash of stage {}", stage)}));
    if (routes && !routes->targets[turn].empty()) {
      builder.append(
          {.kind = Kind::Send, .name = "send from " + name, .lane = lane, .routes = {routes->targets[turn]}},
          {InlineIoAfter, turn});
    }
  }
  builder.append({Kind::Store, "store"}, {IoAfter, passes.turns() - 1});
  slots.release_early(builder.steps());
  Timetable timetable = std::move(builder).schedule(OneForwardOneBackward(passes.stages));
  timetable.lanes = std::move(lanes);
  return {std::move(mapping), std::move(timetable), std::move(slots.slots)};
}

}  // namespace skewline::train
