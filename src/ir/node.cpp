#include "base/text.h"
#include "ir/graph.h"

namespace skewline {

Node* Value::producer(std::string_view type) const {
  return producer_ && producer_->is(type) ? producer_ : nullptr;
}

Node* Value::sole_user() const {
  if (uses_.size() != 1) return nullptr;
  Node* user = uses_.front().node;
  return &user->graph() == graph_ && !user->is_sink() ? user : nullptr;
}

bool Value::is_graph_output() const {
  return std::ranges::any_of(uses_, [](const Use& use) { return use.node->is_sink(); });
}

void Value::replace_uses_with(Value* other) {
  if (other == this) return;
  for (const Use& use : std::exchange(uses_, {})) {
    use.node->inputs_[use.slot] = nullptr;
    use.node->set_input(use.slot, other);
  }
}

Node::Node(Graph& graph, Operator op) : Operator(std::move(op)), graph_(&graph) {}

Node::~Node() = default;

bool Node::is_sink() const { return this == graph_->sink_.get(); }

void Node::set_input(size_t slot, Value* value) {
  if (slot >= inputs_.size()) {
    inputs_.resize(slot + 1);
    use_indices_.resize(slot + 1);
  }
  if (Value* old = inputs_[slot]) {
    const Use moved = old->uses_.back();
    moved.node->use_indices_[moved.slot] = use_indices_[slot];
    old->uses_[use_indices_[slot]] = moved;
    old->uses_.pop_back();
  }
  inputs_[slot] = value;
  if (value) {
    use_indices_[slot] = value->uses_.size();
    value->uses_.push_back({this, slot});
  }
}

std::vector<Value*> Node::outputs() const {
  std::vector<Value*> values;
  values.reserve(outputs_.size());
  for (const auto& value : outputs_) values.push_back(value.get());
  return values;
}

Value* Node::add_output() { return outputs_.emplace_back(std::make_unique<Value>(*graph_, this)).get(); }

bool Node::uses_extra_outputs() const {
  return outputs_.size() > 1 && std::any_of(outputs_.begin() + 1, outputs_.end(),
                                            [](const auto& value) { return value->is_used(); });
}

bool Node::is_used() const {
  return std::ranges::any_of(outputs_, [](const auto& value) { return value->is_used(); });
}

Graph* Node::subgraph(std::string_view attribute) const {
  const auto found = std::ranges::find(subgraphs_, attribute, &Subgraph::attribute);
  return found == subgraphs_.end() ? nullptr : found->graph.get();
}

Graph& Node::add_subgraph(std::string attribute, bool in_list) {
  return *subgraphs_.emplace_back(std::move(attribute), std::make_unique<Graph>(this), in_list).graph;
}

std::vector<Value*> Node::operands() const {
  std::vector<Value*> values;
  values.reserve(inputs_.size());
  std::ranges::copy_if(inputs_, std::back_inserter(values),
                       [](const Value* value) { return value != nullptr; });
  for (const Subgraph& inner : subgraphs_) {
    const auto add_captures = [&](const Node& reader) {
      for (Value* value : reader.operands()) {
        if (&value->graph() != inner.graph.get()) values.push_back(value);
      }
    };
    for (const auto& node : inner.graph->nodes_) add_captures(*node);
    add_captures(*inner.graph->sink_);
  }
  return values;
}

void Node::run_after(Node& earlier) {
  if (&earlier == this || std::ranges::find(runs_after_, &earlier) != runs_after_.end()) return;
  runs_after_.push_back(&earlier);
  earlier.runs_before_.push_back(this);
}

std::vector<Node*> Node::predecessors() const {
  std::vector<Node*> nodes = runs_after_;
  for (const Value* value : operands()) {
    if (value->producer() && &value->graph() == graph_) nodes.push_back(value->producer());
  }
  return nodes;
}

void Node::detach() {
  for (size_t slot = 0; slot < inputs_.size(); ++slot) set_input(slot, nullptr);
  for (const Subgraph& inner : subgraphs_) inner.graph->detach();
  drop_constraints();
  erased_ = true;
}

void Node::drop_constraints() {
  for (Node* earlier : std::exchange(runs_after_, {})) std::erase(earlier->runs_before_, this);
  for (Node* later : std::exchange(runs_before_, {})) std::erase(later->runs_after_, this);
}

std::string Node::describe() const {
  if (is_internal() && !subgraphs_.empty()) {
    return join(subgraphs_.front().graph->nodes(), &Node::describe, " fused with ");
  }
  const std::string op = domain.empty() ? type : text("{}.{}", domain, type);
  if (!name.empty()) return text("{} node '{}'", op, name);
  if (!outputs_.empty() && !output()->name.empty())
    return text("{} node with output '{}'", op, output()->name);
  return op + " node";
}

}  // namespace skewline
