#include "backends/cpu/quantized/grid.h"

#include <algorithm>
#include <cmath>

namespace skewline::cpu {
namespace {

int32_t saturated(float code) {
  return code > 0 ? static_cast<int32_t>(std::min<float>(code, UINT8_MAX)) : 0;
}

}  // namespace

std::optional<Grid> Grid::read(const Attributes& attributes, const std::string& prefix) {
  const auto* scale = attributes.find<float>(prefix + "scale");
  if (!scale) return std::nullopt;
  const auto code = [&](const char* name) {
    return static_cast<int32_t>(attributes.integer(prefix + name, 0));
  };
  return Grid{*scale, {code("zero"), code("least"), code("most")}};
}

Attributes Grid::added_to(Attributes attributes, const std::string& prefix) const {
  attributes.set(prefix + "scale", scale);
  attributes.set(prefix + "zero", int64_t{range.zero});
  attributes.set(prefix + "least", int64_t{range.least});
  attributes.set(prefix + "most", int64_t{range.most});
  return attributes;
}

Grid Grid::clamped(const std::array<float, 2>& bounds) const {
  const auto code = [&](float x) {
    return saturated(std::nearbyint(x / scale) + static_cast<float>(range.zero));
  };
  // As in Clip, the upper bound wins where they cross.
  return {scale, {range.zero, code(std::min(bounds[0], bounds[1])), code(bounds[1])}};
}

Grid Grid::spanning(const std::array<float, 2>& bounds) {
  const auto [low, high] = bounds;
  const float scale = low == high ? 1 : (high - low) / UINT8_MAX;
  return {scale, {saturated(std::nearbyint(-low / scale))}};
}

CodeSum code_sum(const Attributes& attributes, size_t first_slot) {
  const Grid first = Grid::read(attributes, first_slot == 0 ? "x_" : "b_").value();
  const Grid second = Grid::read(attributes, first_slot == 0 ? "b_" : "x_").value();
  const Grid result = Grid::read(attributes, "y_").value();
  return {{first.scale / result.scale, second.scale / result.scale},
          {first.range.zero, second.range.zero},
          result.range};
}

}  // namespace skewline::cpu
