#include "backends/cpu/conv/winograd_filters.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {
namespace {

constexpr decltype(WeightLayout::format) kSmallTiles{"f32 winograd 2"};
constexpr decltype(WeightLayout::format) kLargeTiles{"f32 winograd 4"};

/// Lays the filters of several groups out as one panel, in which each sees only its own inputs.
void pack_diagonal(const std::byte* filters, int64_t groups, int64_t depth, int64_t outputs, float* panel) {
  const int64_t width = panel_width();
  std::fill_n(panel, groups * depth * width, 0.0F);
  for (int64_t output = 0; output < groups * outputs; ++output) {
    float* column = panel + output / outputs * depth * width + output;
    for (int64_t tap = 0; tap < depth; ++tap, filters += sizeof(float))
      std::memcpy(column + tap * width, filters, sizeof(float));
  }
}

}  // namespace

WeightLayout WinogradFilters::layout_of(const Sizes& filters, int64_t groups, int tile) {
  WeightLayout layout{tile == 2 ? kSmallTiles : kLargeTiles,
                      {groups, groups * volume(filters, 1, filters.size() - 2), filters[0], panel_width()}};
  const WinogradFilters sizes({layout});
  layout.size = (sizes.zeros_offset() + sizes.inputs) * sizeof(float);
  return layout;
}

WinogradFilters::WinogradFilters(const PackedWeight& packed)
    : tile(packed.layout.format == kSmallTiles ? 2 : 4),
      groups(packed.layout.parameters[0]),
      inputs(packed.layout.parameters[1]),
      outputs(packed.layout.parameters[2]),
      bundles(groups /
              std::gcd(groups, std::max<int64_t>(packed.layout.parameters[3] * groups / outputs, 1))),
      bundle_inputs(inputs / bundles),
      bundle_outputs(outputs / bundles),
      floats_per_bundle(bundle_inputs * round_up(bundle_outputs, packed.layout.parameters[3])),
      floats(packed.as<float>()) {}

void WinogradFilters::pack(const std::byte* filters, int64_t planes, float* packed, ThreadPool& pool) const {
  const int64_t depth = 9 * inputs / groups;
  const int64_t width = panel_width();
  const int64_t panels = divide_up(bundle_outputs, width);
  pool.run_ranges(bundles * panels, 1, [&](int64_t begin, int64_t end, int) {
    const Buffer room(9 * bundle_inputs * width * sizeof(float));
    auto* taps = room.as<float>();
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t column = panel % panels * width;
      const int64_t first = panel / panels * bundle_outputs + column;
      const int64_t count = std::min(width, bundle_outputs - column);
      const std::byte* own = filters + first * depth * sizeof(float);
      if (bundles == groups)
        pack_panels({own, depth, count, 1, depth}, taps);
      else
        pack_diagonal(own, groups / bundles, depth, outputs / groups, taps);
      winograd_gains(taps, 9 * bundle_inputs, width, count, packed + gains_offset() + first);
      float* first_point = packed + panels_offset(0, panel / panels) + column * bundle_inputs;
      for (int64_t input = 0; input < bundle_inputs; ++input) {
        const int64_t row = input % planes * (bundle_inputs / planes) + input / planes;
        winograd_weights(form(), taps + input * 9 * width, width, width, first_point + row * width,
                         panels_offset(1, 0));
      }
    }
  });
  std::fill_n(packed + zeros_offset(), inputs, 0.0F);
}

}  // namespace skewline::cpu
