#pragma once

#include "quantize/writer/model_draft.h"

namespace skewline::quantizer {

/// Has each reader of the layer take the rounded weight, in the operators that runtimes know for `to`.
void write_layer(ModelDraft& draft, const Layer& layer, const Rounded& rounded, int bits, Quantization to);

}  // namespace skewline::quantizer
