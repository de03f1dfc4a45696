#pragma once

#include "ops/op_info.h"

namespace skewline {

// The families, each in the file of its name.
std::vector<OpInfo> elementwise_ops();
std::vector<OpInfo> view_ops();
std::vector<OpInfo> movement_ops();
std::vector<OpInfo> generator_ops();
std::vector<OpInfo> matrix_ops();
std::vector<OpInfo> window_ops();
std::vector<OpInfo> reduction_ops();
std::vector<OpInfo> control_ops();
std::vector<OpInfo> recurrent_ops();
std::vector<OpInfo> random_ops();
std::vector<OpInfo> fused_ops();
std::vector<OpInfo> microsoft_ops();
std::vector<OpInfo> microsoft_attention_ops();

}  // namespace skewline
