#include "rewrite/custom_rule.h"

#include "base/fail.h"
#include "ops/schema.h"

namespace skewline {

DType Operand::dtype() const { return value_->dtype; }
Tensor Operand::constant() const { return value_->tensor; }

std::optional<Sizes> Operand::shape() const {
  if (!value_->shape) return std::nullopt;
  Sizes sizes;
  for (const Dim& dim : *value_->shape) sizes.push_back(dim.is_constant() ? dim.value() : -1);
  return sizes;
}

std::optional<Operand> Operation::input(size_t slot) const {
  return node_->input(slot) ? std::optional(Operand(node_->input(slot))) : std::nullopt;
}

Operand Operation::output() const { return Operand(node_->output()); }

std::optional<AttributeData> Operation::attribute(const std::string& name) const {
  const Attribute* found = node_->attributes.find(name);
  if (!found) return std::nullopt;
  return std::visit(
      []<class T>(const T& value) -> std::optional<AttributeData> {
        if constexpr (std::is_constructible_v<AttributeData, std::in_place_type_t<T>, T>)
          return value;
        else
          return std::nullopt;
      },
      found->value);
}

Operation Rewriter::node() const { return Operation(&builder_.root()); }
int Rewriter::opset() const { return builder_.opset(); }
Operand Rewriter::constant(const Tensor& tensor) { return Operand(builder_.constant(tensor.clone())); }

std::optional<Operation> Rewriter::producer(Operand value, const std::string& type) const {
  const Node* found = builder_.producer(value.value_, type);
  return found && found->output() == value.value_ ? std::optional(Operation(found)) : std::nullopt;
}

Operand Rewriter::op(const std::string& type, const std::vector<Operand>& inputs,
                     const std::map<std::string, AttributeData>& attributes) {
  if (!defined_since({.type = type, .version = opset()})) fail("opset {} has no operator {}", opset(), type);
  std::vector<Value*> values;
  for (const Operand input : inputs) {
    if (input.value_->producer() == &builder_.root())
      fail("a replacement cannot read the node that it replaces");
    values.push_back(input.value_);
  }
  Attributes all;
  for (const auto& [name, data] : attributes)
    std::visit([&](const auto& value) { all.set(name, value); }, data);
  Value* result = builder_.op(type, values, std::move(all));
  check_signature(*result->producer());
  check_input_types(OpView(*result->producer()));
  if (result->producer()->opaque) fail("the shapes of its inputs do not suit {}", type);
  return Operand(result);
}

Rule CustomRuleAdapter::adapt(const CustomRule& custom) {
  return Rule(custom.name, "")
      .on({custom.op_type})
      .replace([custom](Node& node, Builder& builder) -> Replacement {
        try {
          Rewriter rewriter(builder);
          const std::optional<Operand> result = custom.rewrite(rewriter);
          return result ? Rewriter::unwrap(*result) : nullptr;
        } catch (const Error& error) {
          fail("rule '{}' at {}: {}", custom.name, node.describe(), error.what());
        }
      });
}

}  // namespace skewline
