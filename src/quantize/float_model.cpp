#include "quantize/float_model.h"

#include "backends/standalone.h"
#include "base/fail.h"
#include "compiler/compile.h"
#include "compiler/detached_sizes.h"
#include "formats/onnx/onnx_annotations.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "rewrite/driver.h"
#include "rewrite/merge_constants.h"
#include "rewrite/opsets/convert.h"
#include "rewrite/rules.h"

namespace skewline::quantizer {
namespace {

constexpr int kPerChannelOpset = 13;

bool is_quantized(const Node& node) {
  const auto has = [&](std::string_view word) { return node.type.find(word) != std::string::npos; };
  if (has("Quantize") || has("Dequantize") || has("QLinear") || has("Integer") || has("NBits") ||
      node.type == "QGemm")
    return true;
  // That is how a weight is only stored in 8 bits.
  const Node* next = node.type == "Cast" && node.output_count() == 1 ? node.output()->sole_user() : nullptr;
  const Value* codes = node.input(0);
  return next && next->is("Mul") && codes && codes->is_constant() && codes->dtype == DType::Int8 &&
         codes->rank() >= 2;
}

/// Some exporters list weights among the inputs too, so that callers may replace them. Codes cannot be.
void freeze_weights(Module& module) {
  const Graph& source = *module.graph;
  const auto is_weight = [](const Port& port) {
    return port.fallback && port.fallback.dtype() == DType::Float32 && !port.fallback.shape().empty();
  };
  if (std::ranges::none_of(source.input_ports(), is_weight)) return;
  auto graph = std::make_unique<Graph>();
  graph->name = source.name;
  graph->unparsed = source.unparsed;
  Copier copier(*graph);
  for (size_t index = 0; const Value* input : source.inputs()) {
    const Port& port = source.input_ports()[index++];
    Value* copy = is_weight(port) ? graph->add_constant(port.fallback, port.name) : graph->add_input(port);
    copy->is_initializer = is_weight(port);
    copier.bind(input, copy);
  }
  for (const Node* node : source.nodes()) copier.copy(*node);
  for (size_t index = 0; const Port& port : source.output_ports())
    graph->add_output(port, copier[source.outputs()[index++]]);
  module.graph = std::move(graph);
}

void simplify(Module& module) {
  apply_rules(module, exact_simplifications(), {.evaluator = &evaluator_with_fallback()});
  merge_equal_constants(*module.graph);
  module.graph->for_each_node([](Node& node) { node.drop_constraints(); });
}

}  // namespace

int64_t constant_bytes(const Module& module) {
  size_t bytes = 0;
  module.graph->for_each_graph([&](const Graph& graph) {
    for (const Value* constant : graph.constants()) bytes += constant->tensor.byte_size();
  });
  return static_cast<int64_t>(bytes);
}

FloatModel load_float_model(ModelSource source, const QuantizeOptions& options) {
  const auto* path = std::get_if<std::filesystem::path>(&source);
  const std::string label = path ? path->string() : "the model";
  Module module = load(std::move(source), [](Module& read) {
    inline_functions(read);
    freeze_weights(read);
    detach_named_sizes(*read.graph);
  });
  module.graph->for_each_node([&](const Node& node) {
    if (is_quantized(node))
      fail<ModelError>("{} is quantized already: it has {}; start from its float form", label,
                       node.describe());
  });
  refuse_annotations(module, "quantize");
  const int64_t bytes = constant_bytes(module);
  const SourceNames names = source_names(*module.graph);

  PassRunner run(module);
  if (module.opset() < kPerChannelOpset) run("move-to-opset", convert_opset, kPerChannelOpset);
  run("simplify", simplify);

  std::vector<Layer> layers = find_layers(*module.graph, options.to);
  if (layers.empty())
    fail<ModelError>("{} has nothing to quantize: no product, convolution or table with float32 weights",
                     label);
  keep_layers(layers, options.keep, names);
  if (std::ranges::all_of(layers, &Layer::is_kept))
    fail<OptionError>("every layer is kept, so none is left to quantize");
  return {std::move(module), std::move(layers), bytes};
}

}  // namespace skewline::quantizer
