#include "schedule/request_loop.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "ir/copy.h"
#include "schedule/node_maker.h"

namespace skewline {
namespace {

class Wrapper {
  using enum Role::Kind;

 public:
  Wrapper(const Module& source, const std::vector<Carry>& carries, const std::set<std::string>& overlapped)
      : source_(*source.graph),
        inputs_(source_.inputs()),
        carries_(carries),
        overlapped_(overlapped),
        opset_(source.opset()),
        result_{{.opsets = source.opsets,
                 .ir_version = source.ir_version,
                 .unparsed = source.unparsed,
                 .has_external_data = source.has_external_data}},
        outer_(*result_.module.graph),
        invariants_(outer_) {
    for (const Function& function : source.functions) result_.module.functions.push_back(clone(function));
    outer_.name = source_.name;
  }

  RequestLoop wrap(const ModelParts& parts, const Partition& stages) {
    open_loop();
    for (const Carry& carry : carries_) {
      const auto producer = std::ranges::find(parts.nodes(), source_.outputs()[carry.output]->producer());
      if (producer == parts.nodes().end())
        fail<OptionError>("cannot carry '{}': it is a constant", source_.output_ports()[carry.output].name);
      const Port& port = source_.input_ports()[carry.input];
      const int home = stages.group_of(static_cast<int>(producer - parts.nodes().begin()));
      journeys_[inputs_[carry.input]] = {home, {body_->add_input({port.name, without_shape(port.declared)})}};
    }
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (is_streamed(index) && inputs_[index]->is_used()) load(index);
    }
    const std::vector<Partition::Group> groups = stages.groups();
    for (int stage = 0; stage < std::ssize(groups); ++stage)
      call(parts, groups[stage], stage, stage + 1 == groups.size());
    close_loop(static_cast<int>(groups.size()) - 1);
    return std::move(result_);
  }

 private:
  /// A value's copies, one for each stage from the first that has it.
  struct Journey {
    int first_stage = 0;
    std::vector<Value*> copies;
  };

  bool is_streamed(size_t input) const {
    return !source_.input_ports()[input].fallback && std::ranges::count(carries_, input, &Carry::input) == 0;
  }

  Type stacked(const std::string& name, Type type) const {
    if (!type.is_tensor())
      fail<ModelError>("'{}' is not a tensor of known type, and so cannot get an axis for the requests",
                       name);
    if (type.shape) type.shape->insert(type.shape->begin(), Dim::named(kRequestsAxis));
    return type;
  }

  void open_loop() {
    Value* first = nullptr;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      Port port = source_.input_ports()[index];
      if (is_streamed(index)) port.declared = stacked(port.name, port.declared);
      invariants_.bind(inputs_[index], outer_.add_input(port));
      if (!first && is_streamed(index)) first = invariants_[inputs_[index]];
    }
    if (!first)
      fail<ModelError>(
          "the model has no input that could count the requests: all are carried, or have defaults");
    std::vector<Value*> states;
    for (const Carry& carry : carries_) states.push_back(invariants_[inputs_[carry.input]]);
    NodeMaker make(outer_, opset_);
    Value* trips = make.op("Gather", {make.op("Shape", {first}), make.integer(0)});
    result_.loop = &make.loop(trips, states, source_.outputs().size() - carries_.size());
    body_ = result_.loop->subgraph("body");
  }

  Value* placed(Value* result, Role role, int stage) {
    result->producer()->placement.stage = stage;
    result_.roles[result->producer()] = role;
    return result;
  }

  Value* copied(Value* value, Role role, int stage) {
    return placed(NodeMaker(*body_, opset_).copy(value), role, stage);
  }

  void load(size_t index) {
    const std::string& name = source_.input_ports()[index].name;
    const bool is_overlapped = overlapped_.contains(name);
    result_.overlaps_input = result_.overlaps_input || is_overlapped;
    Value* row = NodeMaker(*body_, opset_).op("Gather", {invariants_[inputs_[index]], body_->inputs()[0]});
    row->set_facts(*inputs_[index]);
    row->name = name;
    row->producer()->name = "load " + name;
    placed(row, {Io, true, !is_overlapped}, 0);
    journeys_[inputs_[index]] = {0, {copied(row, {CopyToCompute, false, !is_overlapped}, 0)}};
  }

  Value* in_stage(Value* value, int stage) {
    const auto found = journeys_.find(value);
    if (found == journeys_.end()) return invariants_[value];
    auto& [first, copies] = found->second;
    while (first + std::ssize(copies) <= stage)
      copies.push_back(copied(copies.back(), {CopyToNextStage}, first + static_cast<int>(copies.size()) - 1));
    return copies.at(stage - first);
  }

  void call(const ModelParts& parts, const Partition::Group& group, int stage, bool is_last) {
    // A function cannot hold external data, and a runtime copies its body for each call.
    constexpr size_t kMaxBodyConstant = 1024;
    const std::vector<Node*> members = parts.members_of(group, is_last);
    const Operator op = result_.module.add_function(text("stage{}", stage));
    Graph& function = *result_.module.functions.back().body;
    Copier copier(function);
    std::vector<Value*> arguments;
    for (const Node* member : members) {
      for (Value* operand : member->operands()) {
        if (copier.is_bound(operand) ||
            (operand->is_constant() && operand->tensor.byte_size() <= kMaxBodyConstant))
          continue;
        copier.add_input_for(operand);
        arguments.push_back(in_stage(operand, stage));
      }
      for (Value* output : copier.copy(*member).outputs()) output->declared.reset();
    }
    Node& node = body_->add_node(op, arguments, 0);
    node.placement.stage = stage;
    const std::unordered_set<const Node*> inside(members.begin(), members.end());
    const auto is_outside = [&](const Use& use) { return !inside.contains(source_.holder_of(use.node)); };
    for (const Node* member : members) {
      for (Value* output : member->outputs()) {
        // Constant work is done again by each stage that needs it.
        const bool is_passed = parts.is_fixed(output) ? is_last && output->is_graph_output()
                                                      : std::ranges::any_of(output->uses(), is_outside);
        if (!is_passed) continue;
        function.add_output({output->name, *output}, copier[output]);
        Value* result = node.add_output();
        result->set_facts({static_cast<const Type&>(*output)});
        result->name = output->name;
        journeys_[output] = {stage, {result}};
      }
    }
  }

  void close_loop(int last_stage) {
    NodeMaker make(*body_, opset_);
    std::vector<Value*> results(source_.outputs().size());
    size_t next = 0;
    for (const Carry& carry : carries_) {
      Value* state = source_.outputs()[carry.output];
      make.output(journeys_.at(state).copies.front(), without_shape(*state));
      results[carry.output] = result_.loop->output(next++);
    }
    for (size_t index = 0; index < results.size(); ++index) {
      Port port = source_.output_ports()[index];
      if (!port.declared.is_known()) port.declared = *source_.outputs()[index];
      if (!results[index]) {
        const bool is_overlapped = overlapped_.contains(port.name);
        result_.overlaps_output = result_.overlaps_output || is_overlapped;
        Value* handed = copied(in_stage(source_.outputs()[index], last_stage),
                               {CopyToIo, false, !is_overlapped}, last_stage);
        Value* stored = copied(handed, {Io, true, !is_overlapped}, last_stage);
        stored->producer()->name = "store " + port.name;
        make.output(stored, port.declared);
        port.declared = stacked(port.name, port.declared);
        results[index] = result_.loop->output(next++);
      }
      results[index]->set_facts({without_shape(port.declared)});
      outer_.add_output(port, results[index]);
    }
    body_->sort();
  }

  const Graph& source_;
  std::vector<Value*> inputs_;
  const std::vector<Carry>& carries_;
  const std::set<std::string>& overlapped_;
  int opset_;
  RequestLoop result_;
  Graph& outer_;
  Graph* body_ = nullptr;
  /// What is the same for all requests, and the stacks of what is not.
  Copier invariants_;
  std::unordered_map<const Value*, Journey> journeys_;
};

}  // namespace

RequestLoop wrap_in_loop(const Module& source, const ModelParts& parts, const Partition& stages,
                         const std::vector<Carry>& carries, const std::set<std::string>& overlapped) {
  return Wrapper(source, carries, overlapped).wrap(parts, stages);
}

}  // namespace skewline
