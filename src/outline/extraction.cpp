#include "outline/extraction.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "ir/copy.h"
#include "ir/dtype.h"
#include "ir/elements.h"

namespace skewline {
namespace {

/// Larger ones are weights. A runtime copies a body for each call, and a body cannot use external data.
constexpr size_t kMaxBodyConstant = 1024;

class Extractor {
 public:
  Extractor(std::span<const Instance> instances, Graph& body)
      : instances_(instances), body_(body), copier_(body), scope_(common_scope(instances.front())) {
    const std::unordered_set<const Node*> inside(instances.front().begin(), instances.front().end());
    for (size_t offset = 0; offset < instances.front().size(); ++offset) copy_node(offset, inside);
    find_results();
  }

  Node* replace_with_call(size_t index, const Operator& op) const {
    const Instance& instance = instances_[index];
    std::vector<Value*> arguments;
    for (const std::vector<Value*>& values : arguments_) arguments.push_back(values[index]);
    Graph& graph = instance.front()->graph();
    Node& call = graph.add_node(op, arguments, results_.size());
    call.name = common_scope(instance);
    call.placement = instance.front()->placement;
    call.position = instance.front()->position;
    for (const Node* node : instance)
      call.origins.insert(call.origins.end(), node->origins.begin(), node->origins.end());
    std::ranges::sort(call.origins);
    for (size_t result = 0; result < results_.size(); ++result) {
      const Value& old = *instance[results_[result].first]->output(results_[result].second);
      Value& fresh = *call.output(result);
      fresh.set_facts(old);
      fresh.name = old.name.empty() ? "unused" : old.name;
      fresh.declared = old.declared;
      fresh.unparsed = old.unparsed;
    }
    return &call;
  }

  void hand_over(const Instance& instance, Node& call) const {
    for (size_t result = 0; result < results_.size(); ++result)
      instance[results_[result].first]
          ->output(results_[result].second)
          ->replace_uses_with(call.output(result));
    for (size_t offset = instance.size(); offset-- > 0;) call.graph().erase(*instance[offset]);
  }

 private:
  void copy_node(size_t offset, const std::unordered_set<const Node*>& inside) {
    const Node& node = *instances_.front()[offset];
    std::vector<std::vector<Value*>> operands;
    for (const Instance& instance : instances_) operands.push_back(instance[offset]->operands());
    std::vector<Value*> stand_ins;
    for (size_t slot = 0; slot < operands.front().size(); ++slot) {
      Value* operand = operands.front()[slot];
      if (!inside.contains(operand->producer())) {
        std::vector<Value*> values;
        for (const std::vector<Value*>& own : operands) values.push_back(own[slot]);
        copier_.bind(operand, stand_in_for(values));
      }
      stand_ins.push_back(copier_[operand]);
    }
    Node& copy = *copies_.emplace_back(&copier_.copy(node));
    // One constant of the first instance may be two in another.
    for (size_t slot = 0, present = 0; slot < node.inputs().size(); ++slot) {
      if (node.input(slot)) copy.set_input(slot, stand_ins[present++]);
    }
    copy.name = local_name(copy.name);
    for (Value* output : copy.outputs()) {
      output->name = local_name(output->name);
      output->declared.reset();
    }
  }

  /// `values` has what each instance reads at some place.
  Value* stand_in_for(const std::vector<Value*>& values) {
    const Value& first = *values.front();
    Value*& stand_in = stand_ins_[values];
    if (stand_in) return stand_in;
    const auto is_same = [&](const Value* value) {
      return value->is_constant() && identical(value->tensor, first.tensor);
    };
    // Weights that are equal now must stay apart for training.
    const bool is_weight = first.is_initializer && is_float(first.dtype) && first.rank() > 0;
    if (first.is_constant() && !is_weight && first.tensor.byte_size() <= kMaxBodyConstant &&
        std::ranges::all_of(values, is_same))
      return stand_in = body_.add_constant(first.tensor, local_name(first.name));
    arguments_.push_back(values);
    return stand_in = body_.add_input({local_name(first.name), first});
  }

  void find_results() {
    std::set<std::pair<size_t, size_t>> results;
    for (const Instance& instance : instances_) {
      const std::unordered_set<const Node*> inside(instance.begin(), instance.end());
      const auto is_outside = [&](const Use& use) {
        return !inside.contains(instance.front()->graph().holder_of(use.node));
      };
      for (size_t offset = 0; offset < instance.size(); ++offset) {
        for (size_t index = 0; index < instance[offset]->output_count(); ++index) {
          const Value& output = *instance[offset]->output(index);
          // Dead code is not ours to remove, and a function must return something.
          const bool is_dead_end = !instance[offset]->is_used() && !output.name.empty();
          if (is_dead_end || std::ranges::any_of(output.uses(), is_outside)) results.emplace(offset, index);
        }
      }
    }
    results_.assign(results.begin(), results.end());
    for (const auto& [offset, index] : results_) {
      Value* output = copies_[offset]->output(index);
      body_.add_output({output->name, *output}, output);
    }
  }

  std::string local_name(const std::string& name) const {
    const bool is_scoped =
        !scope_.empty() && name.size() > scope_.size() + 1 && name.starts_with(scope_ + "/");
    return is_scoped ? name.substr(scope_.size() + 1) : name;
  }

  std::span<const Instance> instances_;
  Graph& body_;
  Copier copier_;
  std::string scope_;
  std::vector<Node*> copies_;
  std::map<std::vector<Value*>, Value*> stand_ins_;
  /// For each parameter, what each instance passes.
  std::vector<std::vector<Value*>> arguments_;
  /// Each is an offset in the instance and an output's index.
  std::vector<std::pair<size_t, size_t>> results_;
};

}  // namespace

std::vector<Node*> extract_function(std::span<const Instance> instances, const Operator& call,
                                    Function& function) {
  const Extractor extractor(instances, *function.body);
  // One instance feeds the next, so all calls exist before any result changes hands.
  std::vector<Node*> calls;
  for (size_t index = 0; index < instances.size(); ++index)
    calls.push_back(extractor.replace_with_call(index, call));
  for (size_t index = 0; index < instances.size(); ++index)
    extractor.hand_over(instances[index], *calls[index]);
  return calls;
}

}  // namespace skewline
