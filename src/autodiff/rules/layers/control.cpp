// The backward pass of a branch or a trip computes its forward pass again, and so needs only its inputs.
#include "autodiff/differentiate.h"
#include "autodiff/rules/layers/scan.h"
#include "base/fail.h"
#include "ir/copy.h"
#include "ir/dtype.h"
#include "ops/infer.h"

namespace skewline::train {
namespace {

/// The outer values that the subgraphs read, and that need gradients.
std::vector<Term> active_captures(const Backward& g) {
  const Node& node = g.node();
  if (!is_deterministic(node))
    fail("it holds a node that draws random numbers, or whose meaning is not known");
  const std::vector<Value*> operands = node.operands();
  std::vector<Term> captures;
  for (Value* value :
       std::span(operands).subspan(node.inputs().size() - std::ranges::count(node.inputs(), nullptr))) {
    const Term capture = g.y().with(value);
    if (g.wants(capture) && std::ranges::count(captures, value, &Term::value) == 0)
      captures.push_back(capture);
  }
  return captures;
}

/// A copy of one of a node's subgraphs within a new one, through which gradients are then passed.
class Replay {
 public:
  /// `inside` is any term of the new graph.
  Replay(const Backward& g, const Graph& source, Term inside, const std::vector<Term>& arguments)
      : differentiator_(g.differentiator()), inside_(inside), graph_(inside.builder->root().graph()) {
    Copier copier(graph_);
    // A frozen weight would otherwise be copied.
    for (Value* operand : g.node().operands()) copier.bind(operand, operand);
    for (size_t index = 0; const Value* parameter : source.inputs())
      copier.bind(parameter, arguments[index++].value);
    for (const Node* node : source.nodes()) copier.copy(*node);
    for (Value* output : source.outputs()) outputs_.push_back(own_copy(copier[output]));
    for (int64_t position = 0; Node* node : graph_.nodes()) node->position = position++;
  }

  /// Its gradient is added to `start`, if there is one.
  void choose(Term value, Term start = {}) {
    chosen_.push_back(inside_.with(value.value));
    tape_.active.insert(value.value);
    if (start) tape_.sums[value.value] = start.value;
  }

  void seed(size_t output, Term gradient) { tape_.sums[outputs_[output]] = own_copy(gradient.value); }

  /// In the order in which they were chosen.
  std::vector<Term> gradients() {
    differentiator_.find_active(graph_, tape_);
    differentiator_.differentiate(graph_, tape_);
    std::vector<Term> results;
    for (const Term& value : chosen_) {
      const auto found = tape_.sums.find(value.value);
      results.push_back(found == tape_.sums.end() ? zeros_like(value)
                                                  : inside_.with(own_copy(found->second)));
    }
    return results;
  }

 private:
  /// What is found out about a copy then does not pass for a fact of the outer graph.
  Value* own_copy(Value* value) const { return op("Identity", {inside_.with(value)}).value; }

  Differentiator& differentiator_;
  Term inside_;
  Graph& graph_;
  /// The node may fall back to ONNX Runtime as a whole, so it holds only standard operators.
  Tape tape_;
  std::vector<Value*> outputs_;
  std::vector<Term> chosen_;
};

/// Adds an If with so many results. `fill` gets the name of a branch and the condition as a term of it.
std::vector<Term> add_if(Term condition, size_t count,
                         FunctionRef<std::vector<Term>(std::string_view, Term)> fill) {
  Builder& builder = *condition.builder;
  Node& node = builder.root().graph().add_node({.type = "If", .version = builder.opset()},
                                               {&condition.value, 1}, count);
  for (const char* name : {"then_branch", "else_branch"}) {
    Graph& graph = node.add_subgraph(name);
    graph.name = name;
    const Appendix inside(graph, builder.opset());
    for (const Term& result : fill(name, inside(condition.value)))
      graph.add_output(port_for(text("gradient_{}", graph.outputs().size()), *result.value), result.value);
    graph.sort();
  }
  builder.adopt(node);
  std::vector<Term> results;
  for (Value* output : node.outputs()) results.push_back(condition.with(output));
  return results;
}

void branch(Backward& g) {
  const std::vector<Term> captures = active_captures(g);
  if (captures.empty()) return;
  const std::vector<Term> gradients = add_if(g.x(), captures.size(), [&](std::string_view name, Term inside) {
    Replay replay(g, *g.node().subgraph(name), inside, {});
    for (const Term& capture : captures) replay.choose(capture);
    for (size_t index = 0; index < g.node().output_count(); ++index) {
      if (g.is_reached(index)) replay.seed(index, g.dy(index));
    }
    return replay.gradients();
  });
  for (size_t index = 0; index < captures.size(); ++index) g.give(captures[index], gradients[index]);
}

/// The forward node also stacks the states that each trip starts from. A Scan then takes the trips in
/// reverse, and carries the gradients of the states and the sums of those of the captured values.
class ReversedTrips {
 public:
  explicit ReversedTrips(Backward& g)
      : g_(g),
        node_(g.node()),
        body_(*node_.subgraph("body")),
        parameters_(body_.inputs()),
        is_loop_(node_.is("Loop")),
        first_state_(is_loop_ ? 2 : 0),
        first_scanned_(parameters_.size() - node_.attributes.integer("num_scan_inputs", 0)),
        captures_(active_captures(g)) {
    if (parameters_.size() != node_.inputs().size() || first_scanned_ > parameters_.size() ||
        first_scanned_ - first_state_ > node_.output_count())
      fail("its body differs from it in its number of inputs or outputs");
    for (size_t slot = first_state_; slot < first_scanned_; ++slot) {
      const Value& taken = *parameters_[slot];
      if (!taken.shape || (is_loop_ && !taken.has_shape_of(*body_.outputs()[slot - 1])))
        fail("its carried value '{}' may change its shape", taken.name);
      if (is_float(taken.dtype)) smooth_slots_.push_back(slot);
    }
    smooth_states_ = smooth_slots_.size();
    for (size_t slot = first_scanned_; slot < parameters_.size(); ++slot) {
      if (g.wants(slot)) smooth_slots_.push_back(slot);
    }
    for (size_t index = first_scanned_ - first_state_; index < node_.output_count(); ++index) {
      if (g.is_reached(index)) reached_stacks_.push_back(index);
    }
  }

  void pass_back() {
    std::vector<Term> states;
    for (const size_t slot : std::span(smooth_slots_).first(smooth_states_))
      states.push_back(g_.dy(slot - first_state_));
    for (const Term& capture : captures_) states.push_back(zeros_like(capture));
    std::vector<Course> outputs;
    for (const size_t slot : std::span(smooth_slots_).subspan(smooth_states_))
      outputs.push_back(reversed_course("input", slot - first_scanned_, g_.x(slot)));
    if (states.empty() && outputs.empty()) return;

    std::vector<Scanned> rows = rows_of_trips();
    const Term first = rows.front().rows;
    const auto all_trips = [&](Term inside) {
      rows.front().rows = inside.with(first.value);
      return scan(states, rows, outputs, [&](const std::vector<Term>& taken) { return trip(taken); });
    };
    const auto any_trips = [&](std::string_view name, Term inside) {
      if (name == "then_branch") return all_trips(inside);
      std::vector<Term> unchanged;
      for (const Term& state : states) unchanged.push_back(op("Identity", {inside.with(state.value)}));
      return unchanged;
    };
    // A Loop may make no trip, and ONNX Runtime cannot scan none.
    const std::vector<Term> results =
        is_loop_ ? add_if(count_of(first, {0}) > 0, states.size(), any_trips) : all_trips(first);
    auto next = results.begin();
    for (const size_t slot : std::span(smooth_slots_).first(smooth_states_)) g_.give(slot, *next++);
    for (const Term& capture : captures_) g_.give(capture, *next++);
    for (const size_t slot : std::span(smooth_slots_).subspan(smooth_states_)) g_.give(slot, *next++);
  }

 private:
  /// A Loop's condition holds on every trip that is made, and is not stacked.
  bool is_condition(size_t slot) const { return is_loop_ && slot == 1; }
  size_t body_output(size_t index) const { return is_loop_ ? index + 1 : index; }

  Course reversed_course(std::string_view side, size_t index, Term rows) const {
    const auto listed = [&](std::string_view what) {
      const Ints list = node_.attributes.integers(text("scan_{}_{}", side, what));
      return index < list.size() ? list[index] : 0;
    };
    return {resolve_axis(listed("axes"), rows->rank()), listed("directions") == 0};
  }

  Term stack_of(Value* parameter) {
    const Appendix inside(body_, g_.y().builder->opset());
    body_.add_output(port_for(text("before_{}", node_.output_count()), *parameter),
                     op("Identity", {inside(parameter)}).value);
    body_.sort();
    for (const char* name : {"scan_output_axes", "scan_output_directions"}) {
      if (Ints list = node_.attributes.integers(name); !list.empty()) {
        list.push_back(0);
        node_.attributes.set(name, list);
      }
    }
    Value* stack = node_.add_output();
    stack->name = "kept";
    update_facts(node_);
    return g_.y().with(stack);
  }

  /// The body's inputs on each trip, and then the gradients of the rows that it gave.
  std::vector<Scanned> rows_of_trips() {
    std::vector<Scanned> rows;
    for (size_t slot = 0; slot < parameters_.size(); ++slot) {
      if (slot >= first_scanned_)
        rows.push_back({g_.x(slot), reversed_course("input", slot - first_scanned_, g_.x(slot))});
      else if (!is_condition(slot))
        rows.push_back({stack_of(parameters_[slot]), {0, true}});
    }
    for (const size_t index : reached_stacks_) {
      const Term gradient = g_.dy(index);
      rows.push_back(
          {gradient, reversed_course("output", index - (first_scanned_ - first_state_), gradient)});
    }
    return rows;
  }

  std::vector<Term> trip(const std::vector<Term>& taken) const {
    const auto described_as = [](Term term, const Type& type) {
      term->set_facts({type});
      return term;
    };
    auto next = taken.begin() + std::ssize(captures_) + static_cast<int64_t>(smooth_states_);
    std::vector<Term> arguments;
    for (size_t slot = 0; slot < parameters_.size(); ++slot) {
      arguments.push_back(is_condition(slot)
                              ? taken.front().with(taken.front().builder->scalar(DType::Bool, 1))
                              : described_as(*next++, *parameters_[slot]));
    }
    Replay replay(g_, body_, taken.front(), arguments);
    const auto seed = [&](size_t index, Term gradient) {
      replay.seed(body_output(index), described_as(gradient, *body_.outputs()[body_output(index)]));
    };
    for (const size_t index : reached_stacks_) seed(index, *next++);
    next = taken.begin();
    for (const size_t slot : std::span(smooth_slots_).first(smooth_states_)) {
      replay.choose(arguments[slot]);
      seed(slot - first_state_, *next++);
    }
    for (const Term& capture : captures_) replay.choose(capture, *next++);
    for (const size_t slot : std::span(smooth_slots_).subspan(smooth_states_)) replay.choose(arguments[slot]);
    return replay.gradients();
  }

  Backward& g_;
  Node& node_;
  Graph& body_;
  std::vector<Value*> parameters_;
  bool is_loop_;
  size_t first_state_;
  size_t first_scanned_;
  std::vector<Term> captures_;
  /// The inputs that get gradients, of which the first so many are states.
  std::vector<size_t> smooth_slots_;
  size_t smooth_states_ = 0;
  std::vector<size_t> reached_stacks_;
};

void repetition(Backward& g) { ReversedTrips(g).pass_back(); }

}  // namespace

std::vector<GradientRule> control_gradients() {
  constexpr size_t kAll = GradientRule::kAllInputs;
  return {
      {.types = {"If"}, .smooth_inputs = kAll, .backward = branch, .serves_all_outputs = true},
      {.types = {"Scan", "Loop"}, .smooth_inputs = kAll, .backward = repetition, .serves_all_outputs = true}};
}

}  // namespace skewline::train
