#include "quantize/writer/model_draft.h"

#include "ops/infer.h"
#include "quantize/activations.h"
#include "rewrite/driver.h"

namespace skewline::quantizer {

ModelDraft::ModelDraft(const Module& model, const Calibration& calibration)
    : calibration_(calibration),
      module_{.opsets = model.opsets,
              .ir_version = model.ir_version,
              .unparsed = model.unparsed,
              .has_external_data = model.has_external_data} {
  copier_.copy_whole(*model.graph);
}

Node& ModelDraft::add(Operator op, const std::vector<Value*>& inputs, size_t outputs) {
  op.version = op.domain.empty() ? module_.opset() : module_.opsets.try_emplace(op.domain, 1).first->second;
  Node& node = place_->graph().add_node(std::move(op), inputs, outputs);
  node.position = place_->position;
  node.name = place_->output()->name + "_" + node.type;
  for (Value* result : node.outputs()) result->name = node.name;
  return node;
}

Value* ModelDraft::op(std::string type, const std::vector<Value*>& inputs, Attributes attributes) {
  return add({.type = std::move(type), .attributes = std::move(attributes)}, inputs).output();
}

Value* ModelDraft::constant(const Tensor& tensor, std::string name) {
  Value* value = module_.graph->add_constant(tensor, std::move(name));
  value->is_initializer = true;
  return value;
}

Value* ModelDraft::on_grid(Value* value, const Grid& grid) {
  if (const auto found = on_grids_.find(value); found != on_grids_.end()) return found->second;
  Value* scale = constant(Tensor::of<float>({}, {grid.scale}), value->name + "_scale");
  Value* zero = constant(Tensor::of<uint8_t>({}, {grid.zero}), value->name + "_zero");
  Value* result = op("DequantizeLinear", {op("QuantizeLinear", {value, scale, zero}), scale, zero});
  on_grids_[result] = result;
  return on_grids_[value] = result;
}

std::vector<Value*> ModelDraft::dynamic_codes(Value* value) {
  const Node*& quantizer = dynamic_quantizers_[value];
  // What one subgraph computes, no other can read.
  if (!quantizer || &quantizer->graph() != &place_->graph())
    quantizer = &add({.type = "DynamicQuantizeLinear"}, {value}, 3);
  return quantizer->outputs();
}

std::span<const float> ModelDraft::result_divisors(const Reader& reader) const {
  const Value* result = result_of(*reader.node);
  return calibration_.equalized.contains(result) ? calibration_.divisors_of(result)
                                                 : std::span<const float>();
}

Module ModelDraft::finish() && {
  module_.graph->for_each_graph([](Graph& graph) { graph.sort(); });
  check_and_infer(module_);
  apply_rules(module_, {}, {});
  return std::move(module_);
}

}  // namespace skewline::quantizer
