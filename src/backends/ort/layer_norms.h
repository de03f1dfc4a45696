#pragma once

#include "ir/module.h"

namespace skewline::ort {

/// The library's CPU kernel for LayerNormalization serves every opset, and is much faster than the nodes that
/// it stands for. But it loses digits on data far from 0, so it is given data whose mean is already taken
/// away.
void use_centred_layer_norms(Module& part);

}  // namespace skewline::ort
