#include "partition/device_fit.h"

#include <algorithm>

#include "base/text.h"
#include "ops/schema.h"
#include "partition/constant_nodes.h"
#include "partition/dataflow/grouping.h"
#include "partition/parts.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

using Choices = DeviceProfile::Choices;

enum Key : uint8_t { kDevice, kFallback };

/// Empty if the value is among the choices, and otherwise the value as text.
std::string refused_value(const AttributeValue& value, const Choices& choices) {
  std::vector<float> numbers;
  if (const auto* word = std::get_if<std::string>(&value))
    return std::ranges::count(choices.values, decltype(choices.values)::value_type(*word)) > 0
               ? ""
               : in_quotes(*word);
  const auto gather = [&]<class T>(const T& held) {
    if constexpr (std::is_arithmetic_v<T>) numbers = {static_cast<float>(held)};
    if constexpr (std::is_same_v<T, Ints> || std::is_same_v<T, std::vector<float>>)
      numbers.assign(held.begin(), held.end());
  };
  std::visit(gather, value);
  const auto is_listed = [&](const auto& choice) {
    const auto* list = std::get_if<std::vector<double>>(&choice);
    return list &&
           std::ranges::equal(*list, numbers, {}, [](double number) { return static_cast<float>(number); });
  };
  const auto is_within = [&](float number) {
    return number >= static_cast<float>(choices.min) && number <= static_cast<float>(choices.max);
  };
  const bool fits = choices.values.empty() ? std::ranges::all_of(numbers, is_within)
                                           : std::ranges::any_of(choices.values, is_listed);
  return fits ? "" : numbers.size() == 1 ? join(numbers) : "[" + join(numbers) + "]";
}

std::string refusal_of(const Type& type, const DeviceProfile::Limits& limits) {
  if (!limits.types.empty() && std::ranges::count(limits.types, type.dtype) == 0)
    return type.is_tensor() ? text("it works on {}", name_of(type.dtype))
                            : "an operand or result is not a tensor of known type";
  if (limits.max_rank && (!type.shape || type.rank() > *limits.max_rank))
    return type.shape ? text("it works at rank {}", type.rank()) : "a rank is not known";
  return limits.needs_static_shapes && !type.sizes() ? "its shapes are not static" : "";
}

class Judge {
 public:
  Judge(const Module& module, const DeviceProfile& profile) : work(module), profile_(profile) {}

  /// Why the device cannot run the node. Empty if it can.
  std::string refusal(const Node& node) const {
    const auto found = profile_.operators.find(operator_key(qualified_type(node)));
    if (found == profile_.operators.end()) return "the device lacks the operator";
    const DeviceProfile::Limits& limits = found->second;
    for (const auto& [name, choices] : limits.attributes) {
      const std::optional<AttributeValue> value = attribute_or_default(node, name);
      if (const std::string shown = value ? refused_value(*value, choices) : ""; !shown.empty())
        return text("its {} is {}", name, shown);
    }
    for (const size_t slot : limits.constant_inputs) {
      if (node.input(slot) && !work.is_fixed(node.input(slot)))
        return text("its input {} is not constant", slot);
    }
    std::vector<Value*> values = node.operands();
    std::erase_if(values, [&](const Value* value) { return work.is_fixed(value); });
    std::ranges::copy_if(node.outputs(), std::back_inserter(values), &Value::is_used);
    for (const Value* value : values) {
      if (std::string reason = refusal_of(*value, limits); !reason.empty()) return reason;
    }
    for (const Subgraph& inner : node.subgraphs()) {
      for (const Node* member : inner.graph->nodes()) {
        if (const std::string reason = refusal(*member); !reason.empty())
          return text("of the {} in it, {}", member->type, reason);
      }
    }
    return "";
  }

  ConstantNodes work;

 private:
  const DeviceProfile& profile_;
};

/// Whether some rule turns the node into ones that the device accepts. Only with `is_for_real` does it stay
/// so.
bool decompose(Node& node, const Judge& judge, bool is_for_real) {
  static const RuleSet kRules = decomposition_rules();
  const RewriteOptions options;
  return std::ranges::any_of(kRules, [&](const Rule& rule) {
    if (!rule.concerns(node) || node.uses_extra_outputs()) return false;
    SweepMemory memory;
    Builder builder(node, options, memory);
    const Replacement replacement = rule.apply(builder);
    const std::vector<Node*>& added = builder.new_nodes();
    if (!replacement.values.empty()) replacement.values.front()->set_facts(*node.output());
    const bool fits = !replacement.values.empty() && std::ranges::all_of(added, [&](const Node* member) {
      return judge.refusal(*member).empty();
    });
    if (!fits || !is_for_real) {
      for (size_t index = added.size(); index-- > 0;) node.graph().erase(*added[index]);
      return fits;
    }
    for (Node* member : added) {
      member->name = node.name.empty() || member == added.back() ? node.name : node.name + "/" + member->type;
      member->output()->name = node.output()->name + (member == added.back() ? "" : "/" + member->type);
      member->origins = node.origins;
    }
    node.output()->replace_uses_with(replacement.values.front());
    node.graph().erase(node);
    return true;
  });
}

int count_parts(const Dataflow& flow, const std::vector<int>& keys) {
  return std::ranges::max(group_by_key(flow, keys)) + 1;
}

/// A node beside one that falls back in any case may as well join it.
std::vector<int> spread_fallback(const Dataflow& flow, std::vector<int> keys,
                                 const std::vector<bool>& may_move) {
  std::vector<std::vector<int>> neighbours(keys.size());
  std::vector<int> front;
  for (int node = 0; node < std::ssize(keys); ++node) {
    if (keys[node] == kFallback) front.push_back(node);
    for (const int input : flow.nodes[node].inputs) {
      if (const int producer = flow.tensors[input].producer; producer != Dataflow::kNone) {
        neighbours[node].push_back(producer);
        neighbours[producer].push_back(node);
      }
    }
  }
  for (size_t next = 0; next < front.size(); ++next) {
    for (const int other : neighbours[front[next]]) {
      if (may_move[other] && std::exchange(keys[other], kFallback) != kFallback) front.push_back(other);
    }
  }
  return keys;
}

}  // namespace

std::string qualified_type(const Node& node) {
  return node.domain.empty() ? node.type : node.domain + "." + node.type;
}

std::map<std::string, int64_t> rewrite_for_device(Module& module, const DeviceProfile& profile) {
  const Judge judge(module, profile);
  const std::vector<Node*>& nodes = judge.work.others;
  if (nodes.empty()) return {};
  std::vector<int> as_is, all_rewritten;
  std::vector<bool> is_rewritable;
  for (Node* node : nodes) {
    as_is.push_back(judge.refusal(*node).empty() ? kDevice : kFallback);
    is_rewritable.push_back(as_is.back() == kFallback && decompose(*node, judge, false));
    all_rewritten.push_back(is_rewritable.back() ? int{kDevice} : as_is.back());
  }
  const CostModel costs({});
  Dataflow flow = GraphFlow(nodes, costs).flow;
  flow.together.clear();
  const std::vector<int> some_rewritten = spread_fallback(flow, all_rewritten, is_rewritable);
  // A model that falls back as a whole is one part too, and not what is wanted.
  const auto parts = [&](const std::vector<int>* keys) {
    return std::ranges::count(*keys, kDevice) == 0 ? INT32_MAX : count_parts(flow, *keys);
  };
  const std::vector<int>& keys =
      *std::ranges::min({&std::as_const(as_is), &some_rewritten, &std::as_const(all_rewritten)}, {}, parts);

  std::map<std::string, int64_t> counts;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (keys[index] != as_is[index] && decompose(*nodes[index], judge, true)) ++counts[nodes[index]->type];
  }
  module.graph->sort();
  return counts;
}

Assignment assign_by_profile(const Module& module, const DeviceProfile& profile) {
  const Judge judge(module, profile);
  const std::vector<Node*> nodes = module.graph->nodes();
  Assignment assignment(nodes.size());
  assignment.backends = {profile.name, profile.fallback};
  assignment.default_key = kFallback;
  assignment.offloading = profile.offloading;
  assignment.warnings = profile.warnings;
  for (size_t index = 0; index < nodes.size(); ++index) {
    assignment.reasons[index] = judge.refusal(*nodes[index]);
    assignment.keys[index] = assignment.reasons[index].empty() ? kDevice : kFallback;
  }
  return assignment;
}

}  // namespace skewline
