#include "ops/schema.h"

#include <onnx/defs/schema.h>

#include <map>

#include "base/text.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_proto.h"
#include "ir/dtype.h"

namespace skewline {
namespace {

// ONNX reads constants to learn shapes, and those are never larger.
constexpr int64_t kMaxShapeConstant = 1024;

const onnx::OpSchema* find_schema(const Operator& op) {
  return onnx::OpSchemaRegistry::Schema(op.type, op.version, op.domain);
}

/// Shows a node to ONNX's inference. Each symbolic size is named by its index in `symbols_`.
class Context final : public onnx::InferenceContext {
 public:
  explicit Context(const OpView& op)
      : inputs_(op.input_count()), data_(op.input_count()), outputs_(op.node.output_count()), op_(op) {
    for (const Attribute& attribute : op.node.attributes) store(attribute, attributes_[attribute.name]);
    for (size_t slot = 0; slot < op.input_count(); ++slot) {
      if (!op.has(slot)) continue;
      Type type = op[slot];
      if (type.shape) {
        for (Dim& dim : *type.shape) dim = disguise(dim);
      }
      store(type, inputs_[slot]);
      const Tensor& constant = op[slot].tensor;
      if (constant && constant.size() <= kMaxShapeConstant) store(constant, data_[slot].emplace());
    }
  }

  Type output(size_t index) const {
    Type type = type_from(outputs_[index]);
    if (!type.container.empty()) return without_symbols(outputs_[index]);
    if (!type.shape) return type;
    for (Dim& dim : *type.shape) {
      if (const std::string* name = dim.name())
        dim = name->starts_with('#') ? symbols_.at(std::stoul(name->substr(1))) : Dim::unknown();
    }
    return type;
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? nullptr : &found->second;
  }
  size_t getNumInputs() const override { return inputs_.size(); }
  const onnx::TypeProto* getInputType(size_t index) const override {
    return op_.has(index) ? &inputs_[index] : nullptr;
  }
  const onnx::TensorProto* getInputData(size_t index) const override {
    return index < data_.size() && data_[index] ? &*data_[index] : nullptr;
  }
  size_t getNumOutputs() const override { return outputs_.size(); }
  onnx::TypeProto* getOutputType(size_t index) override { return &outputs_.at(index); }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string&) override { return nullptr; }
  const onnx::SparseTensorProto* getInputSparseData(size_t) const override { return nullptr; }
  const onnx::TensorShapeProto* getSymbolicInput(size_t) const override { return nullptr; }

 private:
  Dim disguise(const Dim& dim) {
    if (dim.is_constant() || dim.is_unknown()) return dim;
    const auto known = std::ranges::find(symbols_, dim);
    const auto index = known - symbols_.begin();
    if (known == symbols_.end()) symbols_.push_back(dim);
    return Dim::named(text("#{}", index));
  }

  // Shapes inside a container are dropped, since our names for sizes mean nothing to the next node.
  static Type without_symbols(onnx::TypeProto proto) {
    onnx::TypeProto* inner = &proto;
    while (inner->has_sequence_type() || inner->has_optional_type()) {
      inner = inner->has_sequence_type() ? inner->mutable_sequence_type()->mutable_elem_type()
                                         : inner->mutable_optional_type()->mutable_elem_type();
    }
    if (inner->has_tensor_type()) inner->mutable_tensor_type()->clear_shape();
    return type_from(proto);
  }

  std::map<std::string, onnx::AttributeProto> attributes_;
  std::vector<onnx::TypeProto> inputs_;
  std::vector<std::optional<onnx::TensorProto>> data_;
  std::vector<onnx::TypeProto> outputs_;
  std::vector<Dim> symbols_;
  const OpView& op_;
};

bool accepts(const onnx::OpSchema::FormalParameter& formal, DType dtype) {
  static const auto kNames = [] {
    std::vector<std::string> names;
    for (int code = 0; code <= static_cast<int>(kLastDType); ++code)
      names.push_back(onnx_type_name({static_cast<DType>(code)}));
    return names;
  }();
  return std::ranges::any_of(formal.GetTypes(), [&](const std::string* name) {
    return *name == kNames[static_cast<size_t>(dtype)];
  });
}

}  // namespace

int newest_opset() { return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second; }

std::optional<int> defined_since(const Operator& op) {
  const onnx::OpSchema* schema = find_schema(op);
  return schema && !schema->Deprecated() ? std::optional(schema->SinceVersion()) : std::nullopt;
}

bool is_deprecated(const Operator& op) {
  const onnx::OpSchema* schema = find_schema(op);
  return schema && schema->Deprecated();
}

std::optional<AttributeValue> attribute_or_default(const Operator& op, const std::string& name) {
  if (const Attribute* own = op.attributes.find(name)) return own->value;
  const onnx::OpSchema* schema = find_schema(op);
  if (!schema || !schema->attributes().contains(name)) return std::nullopt;
  const onnx::AttributeProto& proto = schema->attributes().at(name).default_value;
  if (proto.type() == onnx::AttributeProto::UNDEFINED) return std::nullopt;
  return attribute_from(proto, [](const onnx::TensorProto& tensor) { return tensor_from(tensor); }).value;
}

void check_signature(const Node& node) try {
  onnx::NodeProto proto;
  proto.set_name(node.name);
  proto.set_op_type(node.type);
  for (const Value* input : node.inputs()) proto.add_input(input ? "input" : "");
  for (const Value* output : node.outputs()) proto.add_output(output->is_used() ? "output" : output->name);
  for (const Attribute& attribute : node.attributes) store(attribute, *proto.add_attribute());
  for (const Subgraph& inner : node.subgraphs()) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(inner.attribute);
    attribute.set_type(inner.in_list ? onnx::AttributeProto::GRAPHS : onnx::AttributeProto::GRAPH);
    attribute.mutable_g();
  }
  find_schema(node)->Verify(proto);
} catch (const std::exception& error) {
  throw Error(error.what());
}

void check_input_types(const OpView& op) {
  const auto& formals = find_schema(op.node)->inputs();
  std::map<std::string_view, DType> bound;
  for (size_t slot = 0; slot < op.input_count(); ++slot) {
    if (!op.has(slot) || !op[slot].is_tensor()) continue;
    const auto& formal = formals[std::min(slot, formals.size() - 1)];
    const DType dtype = op[slot].dtype;
    if (!accepts(formal, dtype)) fail("its input {} cannot be {}", formal.GetName(), name_of(dtype));
    const DType first = bound.try_emplace(formal.GetTypeStr(), dtype).first->second;
    if (formal.GetIsHomogeneous() && first != dtype)
      fail("it mixes {} and {}", name_of(first), name_of(dtype));
  }
}

void check_conformance(const Node& node) {
  if (is_deprecated(node)) return;
  check_signature(node);
  check_input_types(OpView(node));
  const auto check = [](const std::vector<Value*>& values, const auto& formals) {
    for (size_t index = 0; index < values.size(); ++index) {
      const auto& formal = formals[std::min(index, formals.size() - 1)];
      const std::string type = values[index] ? onnx_type_name(*values[index]) : "";
      const auto is_it = [&](const std::string* name) { return *name == type; };
      if (!type.empty() && std::ranges::none_of(formal.GetTypes(), is_it))
        fail("its {} cannot be {}", formal.GetName(), type);
    }
  };
  check(node.inputs(), find_schema(node)->inputs());
  check(node.outputs(), find_schema(node)->outputs());
}

void infer_with_onnx(const OpView& op, std::span<Facts> outputs) {
  const onnx::OpSchema* schema = find_schema(op.node);
  if (!schema || !op.node.subgraphs().empty()) return;
  for (size_t slot = 0; slot < op.input_count(); ++slot) {
    if (op.has(slot) && !op[slot].is_known()) return;
  }
  Context context(op);
  try {
    schema->GetTypeAndShapeInferenceFunction()(context);
    schema->CheckInputOutputType(context);
  } catch (const std::exception&) {
    // ONNX's inference refuses some nodes that runtimes accept. Its types are still good; its shapes may be
    // half made.
    for (size_t index = 0; index < outputs.size(); ++index)
      outputs[index].dtype = context.output(index).dtype;
    return;
  }
  for (size_t index = 0; index < outputs.size(); ++index) outputs[index] = {context.output(index)};
}

}  // namespace skewline
