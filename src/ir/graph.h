#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "ir/attributes.h"
#include "ir/facts.h"

namespace skewline {

class Graph;
class Node;

/// Operators that exist only in memory have types that start with this. No file may use it.
inline constexpr std::string_view kInternalPrefix = "skewline.";

/// One read of a value. A graph's outputs are read by its sink, and a subgraph's nodes read outer
/// values directly, so both count.
struct Use {
  Node* node;
  size_t slot;
};

/// A graph input, a constant, or a node's result.
class Value : public Facts {
 public:
  Value(Graph& graph, Node* producer) : graph_(&graph), producer_(producer) {}
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;

  /// A wish: the writer makes names unique, and invents those that are missing.
  std::string name;
  /// What the file said of this value. Only inputs are trusted; the rest fills gaps in inference.
  std::shared_ptr<const Type> declared;
  /// ONNX's encoding of what the IR does not model.
  std::string unparsed;
  /// ONNX's encoding of a constant that the file holds as a sparse tensor.
  std::string sparse_form;
  /// Whether the file holds this constant as an initializer, and not as a Constant node.
  bool is_initializer = false;

  Graph& graph() const { return *graph_; }
  Node* producer() const { return producer_; }
  /// The producer, if it is of this type.
  Node* producer(std::string_view type) const;
  bool is_constant() const { return static_cast<bool>(tensor); }

  const std::vector<Use>& uses() const { return uses_; }
  bool is_used() const { return !uses_.empty(); }
  /// The node that reads this, if nothing else does: it is no output, and no subgraph captures it.
  /// Two slots of one node count as two uses.
  Node* sole_user() const;
  bool is_graph_output() const;

  void replace_uses_with(Value* other);
  void set_facts(Facts facts) { static_cast<Facts&>(*this) = std::move(facts); }

 private:
  friend class Node;
  Graph* graph_;
  Node* producer_;
  std::vector<Use> uses_;
};

enum class Recompute : uint8_t { No, Checkpoint, Yes };

/// Where and when a node runs. No rewrite merges nodes that differ in this.
struct Placement {
  static constexpr int kUnassigned = -1;
  int backend = kUnassigned;
  int stage = kUnassigned;
  Recompute recompute = Recompute::No;
  bool operator==(const Placement&) const = default;
};

/// What a node computes.
struct Operator {
  std::string type;
  /// Empty for ONNX's own operators, and for the internal ones.
  std::string domain{};
  std::string overload{};
  /// The version of `domain` that gives the node its meaning.
  int version = 0;
  /// Set where that meaning is not known here, so that no rule or kernel touches the node.
  bool opaque = false;
  Attributes attributes{};

  bool is_standard() const { return domain.empty() && !opaque; }
  bool is(std::string_view wanted) const { return type == wanted && is_standard(); }
  bool is_internal() const { return domain.empty() && type.starts_with(kInternalPrefix); }
  bool operator==(const Operator&) const = default;
};

struct Subgraph {
  std::string attribute;
  std::unique_ptr<Graph> graph;
  /// Whether the attribute is a list of graphs.
  bool in_list = false;
};

class Node : public Operator {
 public:
  Node(Graph& graph, Operator op);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  std::string name;
  Placement placement;
  /// The positions, in the file that was read, of the nodes that this one does the work of. Sorted.
  std::vector<int32_t> origins;
  /// ONNX's encoding of what the IR does not model.
  std::string unparsed;
  /// After `Graph::sort`, the index in the graph. Before it, where the node would like to be.
  int64_t position = 0;

  Graph& graph() const { return *graph_; }
  bool is_erased() const { return erased_; }
  bool is_sink() const;

  /// An omitted input is null, as is any past the last.
  Value* input(size_t slot) const { return slot < inputs_.size() ? inputs_[slot] : nullptr; }
  const std::vector<Value*>& inputs() const { return inputs_; }
  void set_input(size_t slot, Value* value);

  /// An omitted output is a value with no name and no use.
  Value* output(size_t index = 0) const { return outputs_.at(index).get(); }
  size_t output_count() const { return outputs_.size(); }
  std::vector<Value*> outputs() const;
  Value* add_output();
  /// Whether any output after the first is used.
  bool uses_extra_outputs() const;
  bool is_used() const;

  const std::vector<Subgraph>& subgraphs() const { return subgraphs_; }
  Graph* subgraph(std::string_view attribute) const;
  Graph& add_subgraph(std::string attribute, bool in_list = false);

  /// The inputs that are present, then the outer values that the subgraphs read. May repeat.
  std::vector<Value*> operands() const;

  /// Ordering constraints, which join nodes of one graph.
  const std::vector<Node*>& runs_after() const { return runs_after_; }
  const std::vector<Node*>& runs_before() const { return runs_before_; }
  bool has_constraints() const { return !runs_after_.empty() || !runs_before_.empty(); }
  void run_after(Node& earlier);
  void drop_constraints();

  /// The nodes of this graph that this one waits for, by data or by constraint. May repeat.
  std::vector<Node*> predecessors() const;

  /// "Conv node 'stem'", for messages.
  std::string describe() const;

 private:
  friend class Graph;
  friend class Value;
  void detach();

  Graph* graph_;
  std::vector<Value*> inputs_;
  std::vector<size_t> use_indices_;  // where each input lists this node, so that unlinking is O(1)
  std::vector<std::unique_ptr<Value>> outputs_;
  std::vector<Subgraph> subgraphs_;
  std::vector<Node*> runs_after_;
  std::vector<Node*> runs_before_;
  bool erased_ = false;
};

/// An input or output as callers see it. Rewrites change the value behind an output, never its port.
struct Port {
  std::string name;
  Type declared{};
  /// For an input that callers may leave out.
  Tensor fallback{};
  std::string unparsed{};
  /// A program may write a result over such an input, and use the memory of such an output again once its
  /// caller has let go of it.
  bool is_reusable = false;
};

class Graph {
 public:
  explicit Graph(Node* owner = nullptr);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  std::string name;
  std::string unparsed;

  /// The node that has this as a subgraph, or null.
  Node* owner() const { return owner_; }
  /// `node` if it is in this graph, or else the node of this graph that holds it; null if none does.
  Node* holder_of(Node* node) const;

  Value* add_input(Port port);
  std::vector<Value*> inputs() const;
  const std::vector<Port>& input_ports() const { return input_ports_; }
  void redeclare_input(size_t index, Type type);
  void rename_input(size_t index, const std::string& new_name) {
    inputs_[index]->name = input_ports_[index].name = new_name;
  }

  void add_output(Port port, Value* value);
  const std::vector<Value*>& outputs() const { return sink_->inputs(); }
  std::vector<Port>& output_ports() { return output_ports_; }
  const std::vector<Port>& output_ports() const { return output_ports_; }
  void set_output(size_t index, Value* value) { sink_->set_input(index, value); }
  void clear_outputs();

  Value* add_constant(const Tensor& tensor, std::string value_name = {});
  std::vector<Value*> constants() const;

  /// Adds a node at the end.
  Node& add_node(Operator op, std::span<Value* const> inputs, size_t output_count = 1);
  /// A snapshot, in the order of the last `sort` followed by the nodes added since.
  std::vector<Node*> nodes() const;
  /// The node must have no uses. Its memory stays valid until the next `sort`.
  void erase(Node& node);

  /// Orders the nodes of this graph so that each follows its predecessors, moving as few as it can.
  /// Throws on a cycle.
  void sort();
  void drop_unused_constants();

  /// Visits this graph and then all those nested in it.
  void for_each_graph(FunctionRef<void(Graph&)> visit);
  void for_each_node(FunctionRef<void(Node&)> visit) const;

 private:
  friend class Node;
  void detach();

  Node* owner_;
  std::vector<std::unique_ptr<Value>> inputs_;
  std::vector<Port> input_ports_;
  std::vector<Port> output_ports_;
  std::vector<std::unique_ptr<Value>> constants_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::unique_ptr<Node> sink_;
};

}  // namespace skewline
