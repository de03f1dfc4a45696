#include "training/turn_programs.h"

#include <unordered_set>

#include "base/fail.h"
#include "compiler/assign_backends.h"
#include "ir/copy.h"
#include "ops/op_info.h"

namespace skewline::train {
namespace {

/// Unlike a session's parts these keep the order of the nodes, which decides how much memory they need. A
/// part ends where the backend changes, and before a shape that depends on data which the part computes.
std::vector<Part> runs_of(const std::vector<Node*>& nodes) {
  std::vector<Part> parts;
  std::unordered_set<const Value*> data;
  for (Node* node : nodes) {
    const Backend& backend = *backends()[node->placement.backend];
    bool ends = parts.empty() || parts.back().back()->placement.backend != node->placement.backend;
    for (size_t slot = 0; slot < node->inputs().size(); ++slot)
      ends = ends || (backend.plans_on(*node, slot) && data.contains(node->input(slot)));
    if (ends) {
      parts.emplace_back();
      data.clear();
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

}  // namespace

TurnPrograms::TurnPrograms(const StepPlan& plan, const Crew& crew, std::vector<Tensor> resident)
    : plan_(plan), crew_(crew), resident_(std::move(resident)), turns_(plan.turns.size()) {
  const Graph& graph = *plan.module.graph;
  for (const DeviceSpec& spec : crew.devices()) devices_.emplace_back(spec);
  for (const Value* input : graph.inputs()) place_of(input);
  for (const Node* node : graph.nodes()) {
    for (const Value* result : node->outputs()) place_of(result);
  }
  resident_.resize(places_.size());
  for (const StepPlan::Holding& holding : plan.holdings)
    states_[places_.at(graph.outputs()[holding.state_output])] = holding.state_input;
  for (int turn = 0; turn < plan.passes.turns(); ++turn) {
    const int stage = plan.passes.stage_of_turn(turn);
    if (!crew.runs(stage)) continue;
    for (const Part& part : runs_of(plan.turns[turn]))
      turns_[turn].push_back(compile(part, devices_[crew.device_of_stage()[stage]]));
  }
  find_crossings();
  find_last_uses();
}

TurnPrograms::Call TurnPrograms::compile(std::span<Node* const> part, Device& device) {
  Extract extracted = extract(part);
  Call call;
  for (const Value* input : extracted.inputs) call.inputs.push_back(places_.at(input));
  for (const Value* output : extracted.outputs) call.outputs.push_back(places_.at(output));
  for (Port& port : extracted.graph->output_ports()) port.is_reusable = true;
  call.program = backends()[part.front()->placement.backend]->compile(
      {.graph = std::move(extracted.graph), .opsets = plan_.module.opsets}, device);
  return call;
}

void TurnPrograms::find_crossings() {
  std::unordered_map<const Node*, int> turn_of;
  for (int turn = 0; turn < plan_.passes.turns(); ++turn) {
    const int stage = plan_.passes.stage_of_turn(turn);
    for (const Node* node : plan_.turns[turn]) {
      turn_of[node] = turn;
      for (const Value* operand : node->operands()) {
        if (!operand->producer() || operand->producer()->placement.stage == stage) continue;
        const int from = turn_of.at(operand->producer());
        const auto known = std::ranges::find_if(
            crossings_, [&](const Crossing& c) { return c.from_turn == from && c.to_stage == stage; });
        std::vector<size_t>& places =
            (known == crossings_.end() ? crossings_.emplace_back(from, stage, turn) : *known).places;
        if (std::ranges::count(places, places_.at(operand)) == 0) places.push_back(places_.at(operand));
      }
    }
  }
}

void TurnPrograms::find_last_uses() {
  only_sent_.resize(turns_.size());
  // By place: the list that it is released from.
  std::vector<std::vector<size_t>*> last_reader(places_.size());
  for (int turn = 0; turn < std::ssize(turns_); ++turn) {
    for (Call& call : turns_[turn]) {
      for (const size_t place : call.inputs) last_reader[place] = &call.released;
    }
    // What goes to another rank must outlast its turn.
    for (const Crossing& crossing : crossings_) {
      if (crossing.from_turn != turn || crew_.runs(crossing.to_stage)) continue;
      for (const size_t place : crossing.places) last_reader[place] = &only_sent_[turn];
    }
  }
  for (const Value* output : plan_.module.graph->outputs()) {
    if (!output->is_constant()) last_reader[places_.at(output)] = nullptr;
  }
  for (size_t place = 0; place < last_reader.size(); ++place) {
    if (last_reader[place]) last_reader[place]->push_back(place);
  }
}

void TurnPrograms::run(int turn, Values& values) {
  for (const Call& call : turns_[turn]) {
    std::vector<Datum> arguments;
    arguments.reserve(call.inputs.size());
    for (const size_t place : call.inputs)
      arguments.push_back(resident_[place] ? resident_[place] : values[place]);
    for (const size_t place : call.released) values[place] = {};
    std::vector<Datum> results = call.program->run(arguments);
    for (size_t index = 0; index < results.size(); ++index) {
      const auto state = states_.find(call.outputs[index]);
      if (state == states_.end()) {
        values[call.outputs[index]] = std::move(results[index]);
        continue;
      }
      // Nearly always, the program has written it there.
      const std::span<const std::byte> next = results[index].tensor().bytes();
      const std::span<std::byte> home = resident_[state->second].mutable_bytes();
      if (next.size() != home.size()) fail("the gradient of a weight does not have its shape");
      if (next.data() != home.data()) std::ranges::copy(next, home.begin());
    }
  }
}

void TurnPrograms::release_sent(int turn, Values& values) const {
  for (const size_t place : only_sent_[turn]) values[place] = {};
}

std::optional<Tensor> TurnPrograms::output(const Values& values, size_t index) const {
  const Value* output = plan_.module.graph->outputs()[index];
  if (output->is_constant()) return output->tensor;
  const Node* producer = output->producer();
  return crew_.runs(producer ? producer->placement.stage : 0)
             ? std::optional(values[places_.at(output)].tensor())
             : std::nullopt;
}

}  // namespace skewline::train
