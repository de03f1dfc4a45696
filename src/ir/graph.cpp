#include "ir/graph.h"

#include "base/fail.h"

namespace skewline {
namespace {

std::vector<Value*> borrow(const std::vector<std::unique_ptr<Value>>& owned) {
  std::vector<Value*> values;
  values.reserve(owned.size());
  for (const auto& value : owned) values.push_back(value.get());
  return values;
}

}  // namespace

Graph::Graph(Node* owner)
    : owner_(owner), sink_(std::make_unique<Node>(*this, Operator{.type = "output", .opaque = true})) {}

Graph::~Graph() = default;

Node* Graph::holder_of(Node* node) const {
  while (node && &node->graph() != this) node = node->graph().owner();
  return node;
}

Value* Graph::add_input(Port port) {
  Value* value = inputs_.emplace_back(std::make_unique<Value>(*this, nullptr)).get();
  value->name = port.name;
  input_ports_.push_back(std::move(port));
  redeclare_input(inputs_.size() - 1, input_ports_.back().declared);
  return value;
}

std::vector<Value*> Graph::inputs() const { return borrow(inputs_); }

void Graph::redeclare_input(size_t index, Type type) {
  input_ports_[index].declared = type;
  if (type.shape) {
    for (Dim& dim : *type.shape) {
      if (dim.is_unknown()) dim = Dim::anonymous();
    }
  }
  inputs_[index]->set_facts({std::move(type)});
}

void Graph::add_output(Port port, Value* value) {
  sink_->set_input(output_ports_.size(), value);
  output_ports_.push_back(std::move(port));
}

void Graph::clear_outputs() {
  for (size_t index = 0; index < output_ports_.size(); ++index) sink_->set_input(index, nullptr);
  sink_->inputs_.clear();
  output_ports_.clear();
}

Value* Graph::add_constant(const Tensor& tensor, std::string value_name) {
  Value* value = constants_.emplace_back(std::make_unique<Value>(*this, nullptr)).get();
  value->name = std::move(value_name);
  value->set_facts(Facts::of(tensor));
  return value;
}

std::vector<Value*> Graph::constants() const { return borrow(constants_); }

Node& Graph::add_node(Operator op, std::span<Value* const> inputs, size_t output_count) {
  Node& node = *nodes_.emplace_back(std::make_unique<Node>(*this, std::move(op)));
  node.position = std::ssize(nodes_) - 1;
  for (size_t slot = 0; slot < inputs.size(); ++slot) node.set_input(slot, inputs[slot]);
  for (size_t index = 0; index < output_count; ++index) node.add_output();
  return node;
}

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> live;
  live.reserve(nodes_.size());
  for (const auto& node : nodes_) {
    if (!node->erased_) live.push_back(node.get());
  }
  return live;
}

void Graph::erase(Node& node) {
  if (&node.graph() != this || node.is_used()) fail("cannot erase {}, which is in use", node.describe());
  node.detach();
}

void Graph::detach() {
  for (const auto& node : nodes_) node->detach();
  sink_->detach();
}

void Graph::sort() {
  std::erase_if(nodes_, [](const auto& node) { return node->erased_; });
  const auto position_of = [](const auto& node) { return node->position; };
  if (!std::ranges::is_sorted(nodes_, {}, position_of)) std::ranges::stable_sort(nodes_, {}, position_of);
  for (size_t index = 0; index < nodes_.size(); ++index)
    nodes_[index]->position = static_cast<int64_t>(index);

  // Depth first, so a node that is needed early is pulled forward and the rest keep their order.
  enum class State : uint8_t { New, Open, Placed };
  std::vector<State> states(nodes_.size(), State::New);
  std::vector<size_t> order;
  std::vector<Node*> stack;
  for (const auto& root : nodes_) {
    for (stack.push_back(root.get()); !stack.empty();) {
      Node* node = stack.back();
      State& state = states[node->position];
      if (state != State::New) {
        if (state == State::Open) order.push_back(node->position);
        state = State::Placed;
        stack.pop_back();
        continue;
      }
      state = State::Open;
      const std::vector<Node*> earlier = node->predecessors();
      for (size_t i = earlier.size(); i-- > 0;) {
        const State theirs = states[earlier[i]->position];
        if (theirs == State::Open) fail<ModelError>("{} is part of a cycle", node->describe());
        if (theirs == State::New) stack.push_back(earlier[i]);
      }
    }
  }

  std::vector<std::unique_ptr<Node>> sorted;
  sorted.reserve(order.size());
  for (const size_t index : order) {
    nodes_[index]->position = std::ssize(sorted);
    sorted.push_back(std::move(nodes_[index]));
  }
  nodes_ = std::move(sorted);
}

void Graph::drop_unused_constants() {
  std::erase_if(constants_, [](const auto& value) { return !value->is_used(); });
}

void Graph::for_each_graph(FunctionRef<void(Graph&)> visit) {
  visit(*this);
  for (const Node* node : nodes()) {
    for (const Subgraph& inner : node->subgraphs()) inner.graph->for_each_graph(visit);
  }
}

void Graph::for_each_node(FunctionRef<void(Node&)> visit) const {
  for (Node* node : nodes()) {
    visit(*node);
    for (const Subgraph& inner : node->subgraphs()) inner.graph->for_each_node(visit);
  }
}

}  // namespace skewline
