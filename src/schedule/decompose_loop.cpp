#include "schedule/decompose_loop.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/fail.h"
#include "ir/copy.h"
#include "ir/elements.h"
#include "schedule/node_maker.h"

namespace skewline {
namespace {

using Region = Schedule::Region;

// A Loop's inputs, and its body's, start with a count and a condition. Its body's outputs start with a
// condition.
constexpr size_t kFirstState = 2;

int stage_of(const Node& node) { return std::max(node.placement.stage, 0); }

/// Each state and each scan output then comes from a node of its own, which can be given a place in time.
void give_outputs_nodes(Graph& body, size_t states, int opset) {
  std::unordered_set<const Value*> taken;
  const std::vector<Value*> inputs = body.inputs();
  for (size_t index = 1; index < body.outputs().size(); ++index) {
    Value* value = body.outputs()[index];
    if (value->producer() && &value->graph() == &body && (index > states || taken.insert(value).second))
      continue;
    int stage = value->producer() ? stage_of(*value->producer()) : INT32_MAX;
    for (const Use& use : index <= states ? inputs[index + 1]->uses() : std::vector<Use>()) {
      if (!use.node->is_sink()) stage = std::min(stage, stage_of(*body.holder_of(use.node)));
    }
    Value* copy = NodeMaker(body, opset).copy(value);
    copy->producer()->placement.stage = stage == INT32_MAX ? 0 : stage;
    body.set_output(index, copy);
  }
  body.sort();
}

/// Each position waits for the one before. Its last nodes wait for each other, so that the first nodes of the
/// next need to be told of only one.
void pin(const std::vector<std::pair<int, Node*>>& placed) {
  Node* last_end = nullptr;
  for (auto first = placed.begin(); first != placed.end();) {
    const auto last =
        std::find_if(first, placed.end(), [&](const auto& entry) { return entry.first != first->first; });
    std::unordered_set<const Node*> members, awaited;
    for (const auto& [position, node] : std::span(first, last)) {
      members.insert(node);
      bool is_start = true;
      for (const Node* earlier : node->predecessors()) {
        is_start = is_start && !members.contains(earlier);
        awaited.insert(earlier);
      }
      if (is_start && last_end) node->run_after(*last_end);
    }
    for (; first != last; ++first) {
      if (awaited.contains(first->second)) continue;
      if (members.contains(last_end)) first->second->run_after(*last_end);
      last_end = first->second;
    }
  }
}

std::unordered_map<const Value*, size_t> number_states(const std::vector<Value*>& inputs) {
  std::unordered_map<const Value*, size_t> states;
  for (size_t index = kFirstState; index < inputs.size(); ++index)
    states[inputs[index]] = index - kFirstState;
  return states;
}

/// A value of the body is known by its name and an apparent iteration. A state is the value that it is
/// carried from, an iteration earlier.
class Unroller {
 public:
  Unroller(Node& loop, const Roles& roles, const UnrollModel& model, Pinning pinning)
      : loop_(loop),
        body_(*loop.subgraph("body")),
        nodes_(body_.nodes()),
        inputs_(body_.inputs()),
        state_of_(number_states(inputs_)),
        pinning_(pinning),
        schedule_(describe_body(roles), model) {}

  int unroll_factor() const { return schedule_.unroll_factor(); }

  /// Fills `target`, whose outputs become those of the loop. It holds for more trips than the unroll factor.
  void unroll_into(Graph& target) {
    NodeMaker make(target, loop_.version);
    Value* trips = make.op("Sub", {loop_.input(0), make.integer(unroll_factor())});
    Scope prologue(target, nullptr);
    for (size_t state = 0; state < states(); ++state)
      prologue.values[{next_state(state), -1}] = loop_.input(kFirstState + state);
    emit(Region::Prologue, prologue, pinning_.prologue);

    Scope epilogue(target, make.op("Sub", {trips, make.integer(1)}));
    const Node& steady = add_steady_loop(trips, prologue, epilogue);
    emit(Region::Epilogue, epilogue, pinning_.epilogue);

    for (size_t state = 0; state < states(); ++state)
      make.output(epilogue.values.at({next_state(state), unroll_factor()}), *loop_.output(state));
    for (size_t scan = 0; scan < scans().size(); ++scan) {
      const Value* row = scans()[scan];
      const int skew = skew_of(row);
      std::vector<Value*> pieces;
      for (int iteration = 0; iteration <= unroll_factor(); ++iteration) {
        pieces.push_back(iteration == skew
                             ? steady.output(steady.output_count() - scans().size() + scan)
                             : make.with_leading_axis(
                                   (iteration < skew ? prologue : epilogue).values.at({row, iteration})));
      }
      make.output(make.op("Concat", pieces, {{"axis", int64_t{0}}}), *loop_.output(states() + scan));
    }
    target.sort();
  }

 private:
  struct Scope {
    /// The real iteration is the apparent one plus `first`, or plus nothing if that is null.
    Scope(Graph& target, Value* first) : graph(target), shift(first) {}

    Graph& graph;
    Value* shift;
    std::map<std::pair<const Value*, int>, Value*> values;
    std::map<std::pair<const Node*, int>, Node*> nodes;
    /// The body's own constants.
    std::unordered_map<const Value*, Value*> constants;
  };

  size_t states() const { return inputs_.size() - kFirstState; }
  const Value* next_state(size_t state) const { return body_.outputs()[1 + state]; }
  std::span<Value* const> scans() const { return std::span(body_.outputs()).subspan(1 + states()); }
  int skew_of(const Value* result) const {
    return schedule_.skew(static_cast<int>(result->producer()->position));
  }

  /// The result of a node of the body that an operand stands for, and whether that is of the iteration
  /// before. Null if there is none.
  std::pair<const Value*, bool> source_of(const Value* operand) const {
    if (&operand->graph() != &body_) return {};
    if (operand->producer()) return {operand, false};
    const auto state = state_of_.find(operand);
    return {state == state_of_.end() ? nullptr : next_state(state->second), true};
  }

  LoopBody describe_body(const Roles& roles) const {
    LoopBody body;
    for (const Node* node : nodes_) {
      const int op = static_cast<int>(node->position);
      body.operations.push_back(
          {node->describe(), roles.contains(node) ? roles.at(node) : Role(), stage_of(*node)});
      for (const Node* earlier : node->runs_after())
        body.edges.push_back({static_cast<int>(earlier->position), op});
      for (const Value* operand : node->operands()) {
        if (const auto [source, is_carried] = source_of(operand); source)
          body.edges.push_back({static_cast<int>(source->producer()->position), op, is_carried});
      }
    }
    return body;
  }

  /// For each result that later trips read, how many trips it must be kept.
  std::vector<std::pair<const Value*, int>> count_slots() const {
    std::unordered_map<const Value*, int> lags;
    for (size_t state = 0; state < states(); ++state)
      lags[next_state(state)] = skew_of(next_state(state)) == unroll_factor() ? 1 : 0;
    for (const Node* node : nodes_) {
      for (const Value* operand : node->operands()) {
        if (const auto [source, is_carried] = source_of(operand); source) {
          const int lag = schedule_.lag(
              {static_cast<int>(source->producer()->position), static_cast<int>(node->position), is_carried});
          lags[source] = std::max(lags[source], lag);
        }
      }
    }
    std::vector<std::pair<const Value*, int>> slots;
    for (const Node* node : nodes_) {
      for (const Value* result : node->outputs()) {
        for (int lag = 1; lag <= lags[result]; ++lag) slots.emplace_back(result, lag);
      }
    }
    return slots;
  }

  /// Each trip moves every value on by one slot.
  Node& add_steady_loop(Value* trips, const Scope& prologue, Scope& epilogue) {
    const auto slots = count_slots();
    std::vector<Value*> initial;
    for (const auto& [value, lag] : slots)
      initial.push_back(prologue.values.at({value, skew_of(value) - lag}));
    Node& steady = NodeMaker(prologue.graph, loop_.version).loop(trips, initial, scans().size());
    Graph& body = *steady.subgraph("body");
    Scope trip(body, body.inputs()[0]);
    for (const auto& [value, lag] : slots)
      trip.values[{value, skew_of(value) - lag}] =
          body.add_input({text("{}_slot{}", value->name, lag), without_shape(*value)});
    emit(Region::Loop, trip, pinning_.loop);

    NodeMaker make(body, loop_.version);
    for (size_t index = 0; index < slots.size(); ++index) {
      const auto& [value, lag] = slots[index];
      const std::pair key{value, skew_of(value) + 1 - lag};
      make.output(trip.values.at(key), without_shape(*value));
      epilogue.values[key] = steady.output(index);
    }
    for (size_t scan = 0; scan < scans().size(); ++scan)
      make.output(trip.values.at({scans()[scan], skew_of(scans()[scan])}),
                  body_.output_ports()[1 + states() + scan].declared);
    body.sort();
    return steady;
  }

  Value* resolve(Value* operand, int iteration, Scope& scope) const {
    if (&operand->graph() != &body_) return operand;
    if (const auto [source, is_carried] = source_of(operand); source)
      return scope.values.at({source, iteration - (is_carried ? 1 : 0)});
    NodeMaker make(scope.graph, loop_.version);
    Value*& known = operand == inputs_[0] ? scope.values[{operand, iteration}] : scope.constants[operand];
    if (known) return known;
    if (operand == inputs_[0])
      return known = scope.shift ? make.op("Add", {scope.shift, make.integer(iteration)})
                                 : make.integer(iteration);
    return known = scope.graph.add_constant(
               operand == inputs_[1] ? Tensor::of<bool>({}, {true}) : operand->tensor, operand->name);
  }

  void emit(Region region, Scope& scope, bool is_pinned) const {
    std::vector<std::pair<int, Node*>> placed;
    for (const auto& [op, iteration, position] : schedule_.instances(region)) {
      const Node& node = *nodes_[op];
      Copier copier(scope.graph);
      for (Value* operand : node.operands()) copier.bind(operand, resolve(operand, iteration, scope));
      Node& copy = copier.copy(node);
      for (size_t index = 0; index < node.output_count(); ++index)
        scope.values[{node.output(index), iteration}] = copy.output(index);
      for (const Node* earlier : node.runs_after()) {
        if (const auto found = scope.nodes.find({earlier, iteration}); found != scope.nodes.end())
          copy.run_after(*found->second);
      }
      scope.nodes[{&node, iteration}] = placed.emplace_back(position, &copy).second;
    }
    if (is_pinned) pin(placed);
  }

  Node& loop_;
  Graph& body_;
  std::vector<Node*> nodes_;
  std::vector<Value*> inputs_;
  std::unordered_map<const Value*, size_t> state_of_;
  Pinning pinning_;
  Schedule schedule_;
};

}  // namespace

void decompose_loop(Node& loop, const Roles& roles, const UnrollModel& model, Pinning pinning) {
  if (!loop.input(0) || loop.input(1))
    fail("{} cannot be unrolled: it needs a trip count, and no condition", loop.describe());
  Graph& body = *loop.subgraph("body");
  give_outputs_nodes(body, body.input_ports().size() - kFirstState, loop.version);
  Unroller unroller(loop, roles, model, pinning);

  // The prologue needs its iterations, and a loop of no trips would lose the shape of its rows.
  Graph& graph = loop.graph();
  NodeMaker make(graph, loop.version);
  Value* is_long = make.op("Greater", {loop.input(0), make.integer(unroller.unroll_factor())});
  Node& branch =
      graph.add_node({.type = "If", .version = loop.version}, std::array{is_long}, loop.output_count());
  branch.position = loop.position;
  unroller.unroll_into(branch.add_subgraph("then_branch"));

  Graph& short_case = branch.add_subgraph("else_branch");
  Copier copier(short_case);
  for (Value* operand : loop.operands()) copier.bind(operand, operand);
  const Node& plain = copier.copy(loop);
  for (size_t index = 0; index < loop.output_count(); ++index) {
    Value& old = *loop.output(index);
    NodeMaker(short_case, loop.version).output(plain.output(index), old);
    branch.output(index)->set_facts(old);
    branch.output(index)->name = old.name;
    old.replace_uses_with(branch.output(index));
  }
  graph.erase(loop);
  graph.sort();
}

}  // namespace skewline
