#include "ops/functions/definition.h"

#include <onnx/defs/schema.h>

#include "base/fail.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_proto.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "ops/schema.h"

namespace skewline {
namespace {

constexpr const char* kDomain = "definition";

const onnx::OpSchema* schema_of(const Operator& op) {
  return op.opaque ? nullptr : onnx::OpSchemaRegistry::Schema(op.type, op.version, op.domain);
}

onnx::GraphProto proto_of(const Graph& graph) {
  Module alone{.opsets = {{"", newest_opset()}}, .ir_version = onnx::IR_VERSION};
  Copier(*alone.graph).copy_whole(graph);
  onnx::ModelProto model;
  restore(encode_onnx(alone), model);
  return model.graph();
}

/// A body refers to attributes whether the node has them or not, so the defaults are filled in.
onnx::NodeProto proto_of(const Node& node, const onnx::OpSchema& schema) {
  onnx::NodeProto proto;
  proto.set_op_type(node.type);
  for (const Value* input : node.inputs()) proto.add_input(input ? text("in{}", proto.input_size()) : "");
  for (size_t index = 0; index < node.output_count(); ++index) proto.add_output(text("out{}", index));
  for (const Attribute& attribute : node.attributes) store(attribute, *proto.add_attribute());
  for (const auto& [name, attribute] : schema.attributes()) {
    if (!node.attributes.find(name) && attribute.default_value.type() != onnx::AttributeProto::UNDEFINED)
      *proto.add_attribute() = attribute.default_value;
  }
  return proto;
}

/// A body may depend on the node's types, attributes and subgraphs.
onnx::FunctionProto body_of(const Node& node, onnx::NodeProto proto, const onnx::OpSchema& schema) {
  if (schema.HasFunction()) return *schema.GetFunction(schema.function_opset_versions().back());
  for (const Subgraph& inner : node.subgraphs()) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(inner.attribute);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    *attribute.mutable_g() = proto_of(*inner.graph);
  }
  std::vector<onnx::TypeProto> types(node.inputs().size());
  for (size_t slot = 0; slot < types.size(); ++slot) {
    if (node.input(slot)) store(*node.input(slot), types[slot]);
  }
  onnx::FunctionProto body;
  if (!schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(proto, types), body,
                                            schema.context_dependent_function_opset_versions().back()))
    fail("ONNX has no body for it");
  return body;
}

/// A model of one call. The body computes only the results that were asked for, so it lists no others.
onnx::ModelProto model_of_call(const Node& node) try {
  const onnx::OpSchema& schema = *schema_of(node);
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION);
  onnx::GraphProto& graph = *model.mutable_graph();
  onnx::NodeProto& call = *graph.add_node() = proto_of(node, schema);
  onnx::FunctionProto& body = *model.add_functions() = body_of(node, call, schema);
  call.set_domain(kDomain);
  body.set_domain(kDomain);
  body.set_name(node.type);
  *model.mutable_opset_import() = body.opset_import();
  // The bodies of other domains use ONNX's own without saying so.
  for (const auto& [domain, version] :
       {std::pair{kDomain, 1}, {"", node.domain.empty() ? 1 : newest_opset()}}) {
    onnx::OperatorSetIdProto& imported = *model.add_opset_import();
    imported.set_domain(domain);
    imported.set_version(version);
  }

  for (const std::string& name : call.input()) {
    if (!name.empty()) graph.add_input()->set_name(name);
  }
  const std::vector<std::string> results(body.output().begin(), body.output().end());
  body.clear_output();
  call.clear_output();
  for (size_t index = 0; index < node.output_count(); ++index) {
    if (!node.output(index)->is_used()) continue;
    body.add_output(results.at(index));
    call.add_output(text("out{}", index));
    graph.add_output()->set_name(text("out{}", index));
  }
  return model;
} catch (const std::exception& error) {
  fail("{}: {}", node.describe(), error.what());
}

}  // namespace

bool has_definition(const Operator& op) {
  const onnx::OpSchema* schema = schema_of(op);
  return schema && (schema->HasFunction() || schema->HasContextDependentFunction());
}

Module definition_of(const Node& node) {
  std::vector<Value*> given = node.inputs();
  std::erase(given, nullptr);
  const std::vector<Value*> operands = node.operands();
  if (!std::ranges::all_of(std::span(operands).subspan(given.size()), &Value::is_constant))
    fail("{} has a subgraph that reads outer values", node.describe());
  Module module = decode_onnx(model_of_call(node).SerializeAsString());
  inline_functions(module);
  for (size_t index = 0; Value* input : module.graph->inputs()) {
    const Value& operand = *given[index++];
    if (operand.is_constant())
      input->replace_uses_with(module.graph->add_constant(operand.tensor, operand.name));
    else
      input->set_facts(operand);
  }
  check_and_infer(module);
  return module;
}

}  // namespace skewline
