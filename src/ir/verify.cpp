#include "ir/verify.h"

#include <unordered_set>

#include "base/fail.h"

namespace skewline {
namespace {

class Verifier {
 public:
  void check(const Graph& graph) {
    std::vector<Value*> local = graph.inputs();
    for (Value* constant : graph.constants()) local.push_back(constant);
    for (const Value* value : local) define(*value);

    std::unordered_set<const Node*> done;
    for (const Node* node : graph.nodes()) {
      for (const Value* input : node->inputs()) {
        if (input) read(input, node->describe());
      }
      for (const Node* earlier : node->runs_after()) {
        if (!done.contains(earlier) || std::ranges::count(earlier->runs_before(), node) != 1) {
          fail("{} has a broken ordering constraint", node->describe());
        }
      }
      for (const Subgraph& inner : node->subgraphs()) check(*inner.graph);
      for (Value* output : node->outputs()) {
        define(*output);
        local.push_back(output);
      }
      done.insert(node);
    }
    for (const Value* output : graph.outputs()) read(output, "an output of the graph");
    for (const Value* value : local) visible_.erase(value);
  }

  bool every_read_is_listed() const { return reads_ == listed_; }

 private:
  void define(const Value& value) {
    for (const Use& use : value.uses()) {
      if (use.node->is_erased() || use.node->input(use.slot) != &value)
        fail("'{}' lists a stale use", value.name);
    }
    listed_ += value.uses().size();
    visible_.insert(&value);
  }

  void read(const Value* value, const std::string& reader) {
    if (!visible_.contains(value)) fail("{} reads a value that is out of scope, or not yet made", reader);
    ++reads_;
  }

  std::unordered_set<const Value*> visible_;
  size_t reads_ = 0;
  size_t listed_ = 0;
};

}  // namespace

void verify_structure(const Graph& graph) {
  Verifier verifier;
  verifier.check(graph);
  if (!verifier.every_read_is_listed())
    fail("the use lists of graph '{}' disagree with its nodes", graph.name);
}

void verify_structure(const Module& module) {
  verify_structure(*module.graph);
  for (const Function& function : module.functions) verify_structure(*function.body);
}

}  // namespace skewline
