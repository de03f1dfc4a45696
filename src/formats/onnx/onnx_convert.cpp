#include <onnx/version_converter/convert.h>

#include "base/fail.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_proto.h"
#include "ir/copy.h"

namespace skewline {
namespace {

constexpr size_t kLargeWeight = 1024;

/// The first IR version that has this opset.
int64_t ir_version_for(int opset) {
  constexpr std::array kFirstOpsets{9, 10, 11, 12, 15, 19, 21, 23, 24, 25};  // of IR versions 4, 5, ...
  return 3 + (std::ranges::upper_bound(kFirstOpsets, opset) - kFirstOpsets.begin());
}

Module run_converter(const Module& module, int opset) try {
  onnx::ModelProto proto;
  restore(encode_onnx(module), proto);
  return decode_onnx(onnx::version_conversion::ConvertVersion(proto, opset).SerializeAsString());
} catch (const std::exception& error) {
  const std::string_view message = error.what();
  const size_t reason = message.rfind("failed: ");
  fail<ModelError>("cannot convert from opset {} to {}: {}", module.opset(), opset,
                   message.substr(reason == std::string_view::npos ? 0 : reason + 8));
}

}  // namespace

Module convert_opset(Module module, int opset) {
  Graph& graph = *module.graph;
  const std::vector<Port> inputs = graph.input_ports();
  // Large weights pass as inputs, so that the converter never copies them.
  std::vector<const Value*> weights;
  for (Value* constant : graph.constants()) {
    if (constant->tensor.byte_size() < kLargeWeight) continue;
    constant->replace_uses_with(graph.add_input({constant->name, *constant}));
    weights.push_back(constant);
  }
  Module slim = clone(module);
  slim.graph->drop_unused_constants();
  slim.ir_version = std::max(module.ir_version, kFirstIrWithDefaults);
  // Its adapters need shapes.
  slim.graph->for_each_node([](const Node& node) {
    for (Value* output : node.outputs()) {
      if (output->is_tensor()) output->declared = std::make_shared<Type>(*output);
    }
  });
  const Module converted = run_converter(slim, opset);

  auto result = std::make_unique<Graph>();
  result->name = graph.name;
  result->unparsed = graph.unparsed;
  Copier copier(*result);
  const std::vector<Value*> parameters = converted.graph->inputs();
  for (size_t index = 0; index < inputs.size(); ++index)
    copier.bind(parameters.at(index), result->add_input(inputs[index]));
  for (size_t index = 0; index < weights.size(); ++index) {
    copier.bind(parameters.at(inputs.size() + index),
                result->add_constant(weights[index]->tensor, weights[index]->name));
  }
  for (const Node* node : converted.graph->nodes()) copier.copy(*node);
  for (size_t index = 0; index < graph.outputs().size(); ++index)
    result->add_output(graph.output_ports()[index], copier[converted.graph->outputs().at(index)]);
  module.graph = std::move(result);
  module.opsets[""] = opset;
  module.ir_version = std::max(module.ir_version, ir_version_for(opset));
  return module;
}

}  // namespace skewline
