#include "backends/cpu/quantized/integer_matrix.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/kernel.h"
#include "base/text.h"

namespace skewline::cpu {
namespace {

/// Two products with codes of up to 255 fit 16 bits unless the weights add up to more than this, either way.
constexpr int kLargestPair = 128;

bool has_risky_pair(const int8_t* weights, int64_t count) {
  int risky = 0;
  for (int64_t index = 0; index < count; index += 2)
    risky |= static_cast<int>(std::abs(weights[index] + weights[index + 1]) > kLargestPair);
  return risky != 0;
}

/// Writes one quad for each of `count` columns, which are `step` apart in the source.
void gather_quads(const uint8_t* source, const int64_t* places, int64_t step, int64_t count, uint8_t flip,
                  uint32_t* __restrict quads) {
  uint32_t real = 0;
  std::array<const uint8_t*, 4> from{};
  for (size_t index = 0; index < from.size(); ++index) {
    real |= places[index] < 0 ? 0 : uint32_t{UINT8_MAX} << 8 * index;
    from[index] = source + std::max<int64_t>(places[index], 0);
  }
  const uint32_t flips = flip * 0x01010101U;
  const auto quad_at = [&](int64_t at) {
    return ((from[0][at] | from[1][at] << 8 | from[2][at] << 16 | uint32_t{from[3][at]} << 24) ^ flips) &
           real;
  };
  // Apart, so that the compiler makes vector code of it.
  if (step == 1) {
    for (int64_t column = 0; column < count; ++column) quads[column] = quad_at(column);
  } else {
    for (int64_t column = 0; column < count; ++column) quads[column] = quad_at(column * step);
  }
}

void add_quads(const uint32_t* quads, int64_t count, int32_t* __restrict sums) {
  for (int64_t column = 0; column < count; ++column) {
    // With 128 added to each weight, they add up in pairs without signs.
    const uint32_t raised = quads[column] ^ 0x80808080U;
    const uint32_t pairs = (raised & 0x00ff00ffU) + (raised >> 8 & 0x00ff00ffU);
    sums[column] = static_cast<int32_t>(sums[column] + (pairs & 0xffffU) + (pairs >> 16) - 4 * 128);
  }
}

}  // namespace

std::vector<int64_t> MatrixOrder::sources() const {
  const int64_t length = 4 * quads();
  std::vector<int64_t> places(segments * length, -1);
  for (int64_t tap = 0; tap < taps; ++tap) {
    if (depthwise_width > 0) {
      const int64_t row = tap / depthwise_width;
      places[(row / 4 * depthwise_width + tap % depthwise_width) * 4 + row % 4] = tap;
      continue;
    }
    const int64_t first = tap / (taps / segments) * length + tap % (taps / segments) * channels;
    for (int64_t channel = 0; channel < channels; ++channel)
      places[first + channel] = channel * (has_columns_last ? columns : taps) + tap;
  }
  return places;
}

IntegerMatrix::IntegerMatrix(const MatrixOrder& order, const IntegerMicrokernel& kernel)
    : order_(order),
      kernel_(&kernel),
      panel_bytes_(4 * depth_quads() * round_up(order.columns, kernel.lanes)),
      sum_bytes_(4 * round_up(order.columns, kStripColumns)),
      risk_bytes_per_panel_(kernel.adds_pairs_in_16_bits ? depth_quads() / 8 + 8 : 0),
      group_bytes_(
          round_up<int64_t>(panel_bytes_ + sum_bytes_ +
                                risk_bytes_per_panel_ * divide_up(order.columns, kernel.panel_columns()),
                            kCacheLine)) {}

void IntegerMatrix::add_to(KernelWeights& weights, const Tensor& source) const {
  WeightLayout layout{{},
                      {order_.groups, order_.columns, order_.has_columns_last ? 0 : order_.taps,
                       order_.depthwise_width > 0 ? -order_.depthwise_width : order_.segments},
                      byte_size()};
  text("i8 {}x{}{}", kernel_->panel_vectors, kernel_->lanes, kernel_->adds_pairs_in_16_bits ? " pairs" : "")
      .copy(layout.format.data(), layout.format.size() - 1);
  weights.add(source, layout, [&](const Tensor& elements, std::byte* packed) {
    pack(elements.bytes().data(), elements.dtype(), packed, &weights.pool());
  });
}

void IntegerMatrix::pack(const std::byte* source, DType dtype, std::byte* packed, ThreadPool* pool) const {
  for (int64_t group = 0; group < order_.groups; ++group)
    std::memset(packed + group * group_bytes_ + panel_bytes_, 0, group_bytes_ - panel_bytes_);
  const std::vector<int64_t> sources = order_.sources();
  const int64_t width = kernel_->panel_columns();
  const int64_t panels = divide_up(order_.columns, width);
  const auto pack_panels = [&](int64_t begin, int64_t end, int) {
    for (int64_t index = begin; index < end; ++index) {
      pack_panel(reinterpret_cast<const uint8_t*>(source), dtype == DType::UInt8 ? 0x80 : 0, sources,
                 index / panels, index % panels * width, packed);
    }
  };
  if (pool)
    pool->run_ranges(order_.groups * panels, rows_per_task(order_.depth() * width), pack_panels);
  else
    pack_panels(0, order_.groups * panels, 0);
}

void IntegerMatrix::pack_panel(const uint8_t* source, uint8_t flip, std::span<const int64_t> sources,
                               int64_t group, int64_t column, std::byte* packed) const {
  IntegerTiles place{};
  select_panel(packed, group, column, place);
  auto* quads = reinterpret_cast<uint32_t*>(const_cast<int8_t*>(place.panel));
  auto* risks = const_cast<uint8_t*>(place.risks);
  auto* sums = const_cast<int32_t*>(column_sums(packed, group, column));
  const int64_t width = place.vectors * kernel_->lanes;
  const int64_t count = std::min(width, order_.columns - column);
  const int64_t step = order_.has_columns_last ? 1 : order_.depth();
  for (int64_t quad = 0; quad < depth_quads(); ++quad, quads += width) {
    gather_quads(source + group * order_.columns * order_.depth() + column * step, &sources[4 * quad], step,
                 count, flip, quads);
    std::fill(quads + count, quads + width, 0);
    add_quads(quads, count, sums);
    if (kernel_->adds_pairs_in_16_bits && has_risky_pair(reinterpret_cast<const int8_t*>(quads), 4 * count))
      risks[quad / 8] |= 1 << quad % 8;
  }
}

void IntegerMatrix::select_panel(const std::byte* packed, int64_t group, int64_t column,
                                 IntegerTiles& tiles) const {
  const std::byte* start = packed + group * group_bytes_;
  tiles.quads = order_.quads();
  tiles.panel = reinterpret_cast<const int8_t*>(start) + 4 * depth_quads() * column;
  tiles.vectors = std::min(kernel_->panel_vectors, divide_up(order_.columns - column, kernel_->lanes));
  tiles.risks = reinterpret_cast<const uint8_t*>(start) + panel_bytes_ + sum_bytes_ +
                column / kernel_->panel_columns() * risk_bytes_per_panel_;
}

}  // namespace skewline::cpu
