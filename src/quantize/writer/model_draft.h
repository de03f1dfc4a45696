#pragma once

#include "ir/copy.h"
#include "quantize/calibration.h"

namespace skewline::quantizer {

/// A copy of the float model, while it is being quantized. Layers and readers stay those of the original.
class ModelDraft {
 public:
  ModelDraft(const Module& model, const Calibration& calibration);

  const Calibration& calibration() const { return calibration_; }
  int opset() const { return module_.opset(); }
  bool is_main(const Graph& graph) const { return &graph == module_.graph.get(); }
  Value* copy_of(Value* value) { return copier_[value]; }
  Node& copy_of(const Node* node) { return *copier_[node->output()]->producer(); }

  /// New nodes go beside this one, and are named after it.
  void work_at(Node& node) { place_ = &node; }
  Node& add(Operator op, const std::vector<Value*>& inputs, size_t outputs = 1);
  Value* op(std::string type, const std::vector<Value*>& inputs, Attributes attributes = {});
  Value* constant(const Tensor& tensor, std::string name);

  /// QuantizeLinear and DequantizeLinear, made once for each value. One that is on its grid stays as it is.
  Value* on_grid(Value* value, const Grid& grid);
  /// The codes, scale and zero point of DynamicQuantizeLinear, made once for all readers that can share them.
  std::vector<Value*> dynamic_codes(Value* value);

  /// Empty unless the reader is a convolution whose result is equalized.
  std::span<const float> result_divisors(const Reader& reader) const;

  /// Checks the model, and drops what is no longer read.
  Module finish() &&;

 private:
  const Calibration& calibration_;
  Module module_;
  Copier copier_{*module_.graph};
  Node* place_ = nullptr;
  std::unordered_map<const Value*, Value*> on_grids_;
  std::unordered_map<const Value*, const Node*> dynamic_quantizers_;
};

}  // namespace skewline::quantizer
