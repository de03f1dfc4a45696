#include "partition/device_fit.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/fail.h"
#include "partition/dataflow/either_key.h"
#include "partition/dataflow/grouping.h"
#include "partition/device_draft.h"
#include "partition/parts.h"
#include "partition/quantized_groups.h"
#include "rewrite/equivalences/equivalences.h"

namespace skewline {
namespace {

enum Key : uint8_t { kDevice, kFallback };

/// A way to bring nodes to the device, all of them or none.
struct Option {
  std::vector<Node*> nodes;
  /// Null for one node that, with others before it, the device has an operator for.
  const RuleSet* forms = nullptr;

  bool draft(DeviceDraft& draft) const {
    return forms ? draft.respell(nodes, *forms) : draft.recognize(*nodes.front());
  }
};

/// Tries every rewrite, chooses among those that work, and only then changes the graph.
class Fitter {
 public:
  Fitter(Module& module, const DeviceProfile& profile)
      : graph_(*module.graph), judge_(module, profile), nodes_(judge_.nodes()) {
    for (const Node* node : nodes_) {
      if (!judge_.refusal(*node).empty()) option_of_[node] = kNoOption;
    }
  }

  DeviceRewrites fit(const Evaluator& evaluator) {
    find_options();
    const std::vector<bool> is_chosen = choose();
    // A rewrite looks at the nodes before it, so those change last.
    for (size_t index = options_.size(); index-- > 0;) {
      const Option& option = options_[index];
      if (!is_chosen[index] || std::ranges::any_of(option.nodes, &Node::is_erased)) continue;
      if (DeviceDraft draft(graph_, judge_); option.draft(draft)) draft.commit(evaluator);
    }
    DeviceRewrites rewrites;
    for (const auto& [node, option] : option_of_) {
      if (node->is_erased())
        ++rewrites.counts[qualified_type(*node)];
      else if (option != kNoOption && !is_chosen[option])
        rewrites.spared.insert(node);
    }
    graph_.sort();
    graph_.drop_unused_constants();
    return rewrites;
  }

 private:
  static constexpr int kNoOption = -1;

  bool is_refused(const Node* node) const { return option_of_.contains(node); }

  /// The refused nodes that values of too high a rank join to this one, in order.
  std::vector<Node*> region_around(Node* first, std::unordered_set<const Node*>& seen) const {
    std::vector<Node*> region;
    const auto join = [&](Node* node) {
      if (is_refused(node) && seen.insert(node).second) region.push_back(node);
    };
    join(first);
    for (size_t next = 0; next < region.size(); ++next) {
      for (const Value* operand : region[next]->operands()) {
        if (judge_.is_too_deep(*operand)) join(operand->producer());
      }
      for (const Value* output : region[next]->outputs()) {
        if (!judge_.is_too_deep(*output)) continue;
        for (const Use& use : output->uses()) join(use.node);
      }
    }
    std::ranges::sort(region, {}, &Node::position);
    return region;
  }

  void find_options() {
    static const RuleSet kForms = equivalent_forms();
    static const RuleSet kLastResort = forms_of_last_resort();
    std::unordered_set<const Node*> seen;
    for (Node* node : nodes_) {
      const std::vector<Node*> region = region_around(node, seen);
      if (!region.empty() && !offer({region, &kForms})) offer({region, &kLastResort});
      offer({{node}});
    }
  }

  /// Keeps the option if it works, and is the first that rids the graph of some refused node.
  bool offer(Option option) {
    DeviceDraft draft(graph_, judge_);
    if (!option.draft(draft)) return false;
    std::vector<Node*> replaced = draft.replaced();
    // Between its quantizers, a runtime computes only a lone node in integers.
    const auto is_quantized = [&](const Node* node) { return quantized_.contains(node); };
    if (std::ranges::any_of(replaced, is_quantized) && (draft.size() > 1 || replaced.size() > 1))
      return false;
    std::erase_if(replaced, [&](const Node* node) { return !is_refused(node); });
    if (std::ranges::none_of(replaced, [&](const Node* node) { return option_of_[node] == kNoOption; }))
      return false;
    for (const Node* node : replaced) option_of_[node] = static_cast<int>(options_.size());
    options_.push_back(std::move(option));
    return true;
  }

  /// Each node's key, where those of the options that are not chosen get `otherwise`.
  std::vector<int> keys_with(const std::vector<bool>& is_chosen, int otherwise) const {
    std::vector<int> keys;
    for (const Node* node : nodes_) {
      const auto found = option_of_.find(node);
      keys.push_back(found == option_of_.end()    ? kDevice
                     : found->second == kNoOption ? kFallback
                     : is_chosen[found->second]   ? int{kDevice}
                                                  : otherwise);
    }
    return keys;
  }

  /// An option that one of its nodes needs takes the others along, which may call for further options.
  std::vector<bool> needed_options(const Dataflow& flow) const {
    std::vector<bool> is_chosen(options_.size());
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      const std::vector<int> open = keys_with(is_chosen, kEitherKey);
      const std::vector<int> settled = settle_keys(flow, open, kFallback);
      for (size_t index = 0; index < nodes_.size(); ++index) {
        if (open[index] == kEitherKey && settled[index] == kDevice)
          has_grown = is_chosen[option_of_.at(nodes_[index])] = true;
      }
    }
    return is_chosen;
  }

  std::vector<bool> choose() const {
    if (options_.empty()) return {};
    const CostModel costs({});
    Dataflow flow = GraphFlow(nodes_, costs).flow;
    flow.together.clear();
    const auto parts = [&](const std::vector<bool>& is_chosen) {
      const std::vector<int> keys = keys_with(is_chosen, kFallback);
      // A model that falls back as a whole is one part too, and not what is wanted.
      return std::ranges::count(keys, kDevice) == 0 ? INT32_MAX : std::ranges::max(group_by_key(flow, keys));
    };
    return std::ranges::min(
        {std::vector(options_.size(), false), needed_options(flow), std::vector(options_.size(), true)}, {},
        parts);
  }

  Graph& graph_;
  DeviceJudge judge_;
  std::vector<Node*> nodes_;
  std::unordered_set<const Node*> quantized_ = quantized_nodes_among(nodes_);
  std::vector<Option> options_;
  /// For each node that the device refuses.
  std::unordered_map<const Node*, int> option_of_;
};

}  // namespace

DeviceRewrites rewrite_for_device(Module& module, const DeviceProfile& profile, const Evaluator& evaluator) {
  return Fitter(module, profile).fit(evaluator);
}

Assignment assign_by_profile(const Module& module, const DeviceProfile& profile,
                             const DeviceRewrites& rewrites) {
  const DeviceJudge judge(module, profile);
  const std::vector<Node*> nodes = module.graph->nodes();
  Assignment assignment(nodes.size());
  assignment.backends = {profile.name, profile.fallback};
  assignment.default_key = kFallback;
  assignment.offloading = profile.offloading;
  assignment.warnings = profile.warnings;
  for (size_t index = 0; index < nodes.size(); ++index) {
    assignment.reasons[index] = judge.refusal(*nodes[index]);
    assignment.keys[index] = assignment.reasons[index].empty() ? kDevice : kFallback;
    assignment.is_avoidable[index] = rewrites.spared.contains(nodes[index]);
  }
  const std::vector<Value*> inputs = module.graph->inputs();
  const auto open =
      std::ranges::find_if(inputs, [](const Value* input) { return input->is_tensor() && !input->sizes(); });
  if (open != inputs.end() && std::ranges::count(assignment.reasons, DeviceJudge::kOpenShapes) > 0)
    assignment.warnings.push_back(text(
        "the device needs static shapes, and those of '{}' are open; fix them with optimize --input-shape",
        (*open)->name));
  return assignment;
}

}  // namespace skewline
