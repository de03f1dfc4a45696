#pragma once

#include "ir/module.h"
#include "quantize/layers.h"

namespace skewline::quantizer {

/// The model to be quantized: simplified, without functions, and of an opset that has scales for each
/// channel.
struct FloatModel {
  Module module;
  std::vector<Layer> layers;
  /// Of its constants, as it was read.
  int64_t bytes;
};

/// Throws a ModelError if the model is quantized already, or has no layer that could be.
FloatModel load_float_model(ModelSource source, const QuantizeOptions& options);

int64_t constant_bytes(const Module& module);

}  // namespace skewline::quantizer
