#include "partition/device_judge.h"

#include <algorithm>

#include "base/text.h"
#include "ops/schema.h"

namespace skewline {
namespace {

using Choices = DeviceProfile::Choices;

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

std::string refusal_of(const Type& type, const DeviceProfile::Limits& limits, bool minds_rank = true) {
  if (!limits.types.empty() && std::ranges::count(limits.types, type.dtype) == 0)
    return type.is_tensor() ? text("it works on {}", name_of(type.dtype))
                            : "an operand or result is not a tensor of known type";
  if (minds_rank && limits.max_rank && (!type.shape || type.rank() > *limits.max_rank))
    return type.shape ? text("it works at rank {}", type.rank()) : "a rank is not known";
  return limits.needs_static_shapes && !type.sizes() ? DeviceJudge::kOpenShapes : "";
}

/// A convolution need not repeat the sizes of its weights.
std::optional<AttributeValue> effective_attribute(const Node& node, const std::string& name) {
  std::optional<AttributeValue> value = attribute_or_default(node, name);
  const bool is_implied = !value && name == "kernel_shape" && (node.is("Conv") || node.is("ConvTranspose"));
  const auto sizes = is_implied ? node.input(1)->sizes() : std::nullopt;
  return sizes && sizes->size() > 2 ? Ints(sizes->begin() + 2, sizes->end()) : value;
}

}  // namespace

std::string qualified_type(const Node& node) {
  return node.domain.empty() ? node.type : node.domain + "." + node.type;
}

std::string DeviceJudge::refusal(const Node& node) const {
  const auto found = profile_.operators.find(operator_key(qualified_type(node)));
  if (found == profile_.operators.end()) return "the device lacks the operator";
  const DeviceProfile::Limits& limits = found->second;
  for (const auto& [name, choices] : limits.attributes) {
    const std::optional<AttributeValue> value = effective_attribute(node, name);
    if (const std::string shown = value ? refused_value(*value, choices) : ""; !shown.empty())
      return text("its {} is {}", name, shown);
  }
  for (const size_t slot : limits.constant_inputs) {
    if (node.input(slot) && !is_fixed(node.input(slot))) return text("its input {} is not constant", slot);
  }
  for (const Value* value : varying_values(node)) {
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

std::vector<Value*> DeviceJudge::varying_values(const Node& node) const {
  std::vector<Value*> values = node.operands();
  std::erase_if(values, [&](const Value* value) { return is_fixed(value); });
  std::ranges::copy_if(node.outputs(), std::back_inserter(values), &Value::is_used);
  return values;
}

bool DeviceJudge::suits_result_of(const Node& node) const {
  return std::ranges::any_of(profile_.operators, [&](const auto& entry) {
    return refusal_of(*node.output(), entry.second, false).empty();
  });
}

bool DeviceJudge::is_too_deep(const Value& value) const {
  const auto reshape = profile_.operators.find(operator_key("Reshape"));
  return reshape != profile_.operators.end() && reshape->second.max_rank &&
         value.rank() > *reshape->second.max_rank && !is_fixed(&value);
}

void DeviceJudge::note(const Node& added) {
  if (std::ranges::all_of(added.operands(), [&](const Value* operand) { return is_fixed(operand); }) &&
      is_deterministic(added))
    added_.insert(&added);
}

}  // namespace skewline
