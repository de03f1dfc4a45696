#include "partition/device_draft.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "ir/copy.h"
#include "ops/schema.h"
#include "rewrite/equivalences/equivalences.h"
#include "rewrite/equivalences/spellings.h"
#include "rewrite/naming.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

/// How many equivalences may follow each other. LeakyRelu takes three to reach Relu, Add and Mul.
constexpr int kMostSteps = 4;
/// Bounds the search for one node.
constexpr int kMostAttempts = 4000;

/// A node that only keeps values in use, and follows them when they are replaced.
Node& add_holder(Graph& graph, std::span<Value* const> values) {
  return graph.add_node({.type = "skewline.Holder", .opaque = true}, values, 0);
}

/// Whether the model's opset has the node's operator in that form.
bool conforms(const Node& node) try {
  if (node.opaque || !defined_since(node)) return false;
  check_conformance(node);
  return true;
} catch (const Error&) {
  return false;
}

bool is_complete(const std::vector<Value*>& results, const Node& root) {
  for (size_t index = 0; index < root.output_count(); ++index) {
    if (root.output(index)->is_used() && (index >= results.size() || !results[index])) return false;
  }
  return true;
}

void describe_like(const Node& old, const std::vector<Node*>& fresh, const std::vector<Value*>& results) {
  inherit_names(fresh, std::array{&old});
  for (Node* node : fresh) {
    node->origins = old.origins;
    for (Value* output : node->outputs()) {
      const size_t index = std::ranges::find(results, output) - results.begin();
      if (index == results.size()) {
        output->name = old.output()->name + "/" + node->type;
        continue;
      }
      output->name = old.output(index)->name;
      output->declared = old.output(index)->declared;
      if (old.output(index)->shape) static_cast<Type&>(*output) = *old.output(index);
    }
  }
}

}  // namespace

DeviceDraft::~DeviceDraft() {
  if (holder_) graph_.erase(*holder_);
  erase_unused(nodes_);
}

void DeviceDraft::adopt(Node& added) {
  nodes_.push_back(&added);
  is_ours_.insert(&added);
  judge_.note(added);
}

void DeviceDraft::hold(Value* old, Value* result) {
  if (!holder_) holder_ = &add_holder(graph_, {});
  holder_->set_input(olds_.size(), result);
  olds_.push_back(old);
}

void DeviceDraft::erase_unused(std::vector<Node*> nodes) {
  while (!nodes.empty()) {
    Node* node = nodes.back();
    nodes.pop_back();
    if (!is_ours_.contains(node) || node->is_erased() || node->is_used()) continue;
    for (const Value* operand : node->operands()) nodes.push_back(operand->producer());
    graph_.erase(*node);
  }
}

bool DeviceDraft::accepts(const Node& node) const {
  return judge_.is_fixed(node.output()) ? conforms(node) : judge_.refusal(node).empty() && conforms(node);
}

/// Replaces one of our nodes by those that the device accepts, by the shortest way.
bool DeviceDraft::fit(Node& node, int most_steps) {
  if (node.is_erased() || accepts(node)) return true;
  // The views to and from a rank that the device lacks meet in the end.
  if (is_view(node) &&
      (node.opaque || judge_.is_too_deep(*node.input(0)) || judge_.is_too_deep(*node.output())))
    return true;
  for (int steps = 0; steps < most_steps; ++steps) {
    for (const Rule& rule : *forms_) {
      if (!rule.concerns(node) || std::ranges::count(path_, rule.name()) > 0) continue;
      if (--attempts_left_ < 0) return false;
      if (rewrite(rule, node, steps)) return true;
    }
  }
  return false;
}

/// What stands for the node's outputs after the rule, and after as many more steps as that needs; or nothing.
std::vector<Value*> DeviceDraft::derive(const Rule& rule, Node& node, int most_steps) {
  const RewriteOptions options;
  SweepMemory memory{{}, false};
  Builder builder(node, options, memory);
  std::vector<Value*> results = rule.apply(builder).values;
  std::vector<Node*> fresh = builder.new_nodes();
  for (Node* added : fresh) adopt(*added);
  if (!is_complete(results, node)) {
    erase_unused(fresh);
    return {};
  }
  Node& holder = add_holder(graph_, results);
  erase_unused(fresh);
  std::erase_if(fresh, [](const Node* added) { return added->is_erased(); });
  describe_like(node, fresh, results);

  const size_t first_added = nodes_.size();
  path_.push_back(rule.name());
  // Readers come first, since they may look back at nodes that would be rewritten beyond recognition.
  const bool fits =
      std::ranges::all_of(fresh | std::views::reverse, [&](Node* added) { return fit(*added, most_steps); });
  path_.pop_back();
  for (size_t index = 0; index < results.size(); ++index) results[index] = holder.input(index);
  graph_.erase(holder);
  if (fits) return results;
  fresh.insert(fresh.end(), nodes_.begin() + static_cast<int64_t>(first_added), nodes_.end());
  erase_unused(std::move(fresh));
  return {};
}

bool DeviceDraft::rewrite(const Rule& rule, Node& node, int most_steps) {
  const std::vector<Value*> results = derive(rule, node, most_steps);
  for (size_t index = 0; index < results.size(); ++index) {
    if (results[index]) node.output(index)->replace_uses_with(results[index]);
  }
  erase_unused({&node});
  return !results.empty();
}

bool DeviceDraft::respell(std::span<Node* const> nodes, const RuleSet& forms) {
  forms_ = &forms;
  const std::unordered_set<const Node*> members(nodes.begin(), nodes.end());
  Copier copier(graph_);
  for (Node* node : nodes) {
    if (node->opaque || !node->subgraphs().empty() || !judge_.suits_result_of(*node)) return false;
    for (Value* operand : node->operands()) {
      if (operand->is_constant()) copier.bind(operand, operand);
    }
    adopt(copier.copy(*node));
    nodes_.back()->position = node->position;
    for (Value* output : node->outputs()) {
      if (std::ranges::any_of(output->uses(), [&](const Use& use) { return !members.contains(use.node); }))
        hold(output, copier[output]);
    }
  }
  for (size_t index = nodes.size(); index-- > 0;) {
    attempts_left_ = kMostAttempts;
    if (!fit(*nodes_[index], kMostSteps)) return false;
  }
  return finish();
}

bool DeviceDraft::recognize(Node& root) {
  static const RuleSet kRules = recognitions();
  static const RuleSet kForms = equivalent_forms();
  forms_ = &kForms;
  for (const Rule& rule : kRules) {
    const std::vector<Value*> results = rule.concerns(root) ? derive(rule, root, 0) : std::vector<Value*>();
    if (results.empty()) continue;
    hold(root.output(), results.front());
    return finish();
  }
  return false;
}

/// Makes one view of each chain, and then holds every node to the profile.
bool DeviceDraft::finish() {
  const auto source_of = [&](const Node& node) {
    Value* x = node.input(0);
    while (is_ours_.contains(x->producer()) && is_view(*x->producer())) x = x->producer()->input(0);
    return x;
  };
  const Rule merge = Rule("merge-views", "").replace([&](Node& node, Builder& b) -> Replacement {
    return view(source_of(node), *node.output()->shape, b);
  });
  for (Node* node : std::vector(nodes_)) {
    attempts_left_ = kMostAttempts;
    if (!node->is_erased() && is_view(*node) && node->output()->shape && source_of(*node) != node->input(0))
      rewrite(merge, *node, 1);
  }
  for (size_t index = 0; index < olds_.size(); ++index) {
    // A value has one name, and the writer would give it a second with an Identity.
    const Value* result = holder_->input(index);
    const bool has_name_to_keep =
        !result->producer() || result->is_graph_output() || std::ranges::count(holder_->inputs(), result) > 1;
    if (olds_[index]->is_graph_output() && has_name_to_keep) return false;
  }
  return std::ranges::all_of(nodes_, [&](const Node* node) { return node->is_erased() || accepts(*node); });
}

std::vector<Node*> DeviceDraft::replaced() const {
  std::vector<Node*> going;
  std::unordered_set<const Node*> is_going;
  const std::unordered_set<const Value*> olds(olds_.begin(), olds_.end());
  const auto stays_in_use = [&](const Value* value) {
    return !olds.contains(value) &&
           !std::ranges::all_of(value->uses(), [&](const Use& use) { return is_going.contains(use.node); });
  };
  std::vector<const Value*> pending(olds_.begin(), olds_.end());
  while (!pending.empty()) {
    Node* node = pending.back()->producer();
    pending.pop_back();
    if (!node || std::ranges::any_of(node->outputs(), stays_in_use) || !is_going.insert(node).second)
      continue;
    going.push_back(node);
    std::ranges::copy(node->operands(), std::back_inserter(pending));
  }
  return going;
}

int64_t DeviceDraft::size() const {
  return std::ranges::count_if(nodes_, [](const Node* node) { return !node->is_erased(); });
}

void DeviceDraft::commit(const Evaluator& evaluator) {
  const std::vector<Node*> going = replaced();
  for (size_t index = 0; index < olds_.size(); ++index) {
    Value* result = holder_->input(index);
    if (olds_[index]->is_graph_output()) result->name = olds_[index]->name;
    olds_[index]->replace_uses_with(result);
  }
  for (Node* node : going) graph_.erase(*node);
  fold_weights(evaluator);
}

void DeviceDraft::fold_weights(const Evaluator& evaluator) {
  static const RuleSet kRules = folding_rules();
  const RewriteOptions options{.evaluator = &evaluator, .max_growth = SIZE_MAX / 2};
  SweepMemory memory;
  for (Node* node : nodes_) {
    for (const Rule& rule : kRules) {
      if (node->is_erased() || !rule.concerns(*node)) continue;
      Builder builder(*node, options, memory);
      const std::vector<Value*> results = rule.apply(builder).values;
      if (results.empty()) continue;
      results.front()->name = node->output()->name;
      node->output()->replace_uses_with(results.front());
      erase_unused({node});
    }
  }
}

}  // namespace skewline
