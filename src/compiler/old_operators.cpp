#include "compiler/old_operators.h"

#include "base/fail.h"
#include "ir/copy.h"
#include "ir/dtype.h"
#include "ops/infer.h"
#include "ops/schema.h"
#include "rewrite/opsets/convert.h"

namespace skewline {
namespace {

constexpr int kFirstWithLayerNorm = 17;

/// A model has one opset, so one node that cannot be converted keeps all as they are.
void leave_ancient_opset(Module& module) {
  Module converted = clone(module);
  try {
    convert_opset(converted, kOldestOpset);
    check_and_infer(converted);
  } catch (const ModelError&) {
    return;
  }
  module = std::move(converted);
}

/// ONNX Runtime's optimizer wrote this operator into ONNX's domain before ONNX had it, with the same meaning.
bool is_early_layer_norm(const Node& node) {
  return node.domain.empty() && node.type == "LayerNormalization" && node.version >= kOldestOpset &&
         node.version < kFirstWithLayerNorm;
}

bool fits_the_standard(const Node& norm) {
  const auto is_like_data = [&](const Value* operand) { return operand->dtype == norm.input(0)->dtype; };
  return norm.input(0) && norm.input(1) && norm.inputs().size() <= 3 && norm.output_count() >= 1 &&
         norm.output_count() <= 3 && norm.subgraphs().empty() && is_float(norm.input(0)->dtype) &&
         std::ranges::all_of(norm.operands(), is_like_data);
}

/// Each norm learns its types from those before it.
void adopt_early_layer_norms(const Graph& graph) {
  for (Node* node : graph.nodes()) {
    for (const Subgraph& inner : node->subgraphs()) adopt_early_layer_norms(*inner.graph);
    if (is_early_layer_norm(*node) && fits_the_standard(*node)) {
      node->version = kFirstWithLayerNorm;
      node->opaque = false;
    }
    update_facts(*node);
  }
}

}  // namespace

void update_old_operators(Module& module) {
  if (module.opset() > 0 && module.opset() < kOldestOpset) leave_ancient_opset(module);
  bool has_early_norms = false;
  module.graph->for_each_node([&](const Node& node) { has_early_norms |= is_early_layer_norm(node); });
  if (has_early_norms) adopt_early_layer_norms(*module.graph);
}

}  // namespace skewline
