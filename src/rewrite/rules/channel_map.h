#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace skewline {

/// y = x * scale + shift, along the channels of x.
struct ChannelMap {
  std::vector<double> scale;
  std::vector<double> shift;
  bool shift_is_weight = false;

  bool is_finite() const;
};

/// What a BatchNormalization, Add, Sub, Mul or Div does to its input at `slot`.
std::optional<ChannelMap> channel_map(const Node& node, size_t slot);

/// A constant that, broadcast against `data`, varies along axis 1 alone: its number for each channel.
std::optional<std::vector<double>> per_channel(const Value& operand, const Value& data);

/// Half precision would round the folded weights too coarsely.
inline bool has_room_for_folding(DType dtype) { return dtype == DType::Float32 || dtype == DType::Float64; }

}  // namespace skewline
