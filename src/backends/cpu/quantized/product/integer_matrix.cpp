#include "backends/cpu/quantized/product/integer_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/quantized/product/pair_runs.h"
#include "base/text.h"
#include "ir/elements.h"

namespace skewline::cpu {
namespace {

int32_t neutral_shift(DType dtype) { return dtype == DType::UInt8 ? 128 : 0; }

/// The nearest shift to `wanted` that leaves all the weights in int8.
int32_t fitting_shift(const Tensor& weights, int32_t wanted) {
  const int32_t neutral = neutral_shift(weights.dtype());
  if (wanted == neutral || weights.size() == 0) return neutral;
  // As uint8, in lanes that the compiler makes vectors of.
  const auto flip = static_cast<uint8_t>(128 - neutral);
  std::array<uint8_t, 16> least;
  std::array<uint8_t, 16> most{};
  least.fill(UINT8_MAX);
  const auto* codes = reinterpret_cast<const uint8_t*>(weights.bytes().data());
  const auto widen = [&](size_t lane, uint8_t code) {
    least[lane] = std::min<uint8_t>(least[lane], code ^ flip);
    most[lane] = std::max<uint8_t>(most[lane], code ^ flip);
  };
  size_t done = 0;
  for (; done + least.size() <= weights.byte_size(); done += least.size()) {
    for (size_t lane = 0; lane < least.size(); ++lane) widen(lane, codes[done + lane]);
  }
  for (; done < weights.byte_size(); ++done) widen(0, codes[done]);
  return std::clamp(wanted, std::ranges::max(most) - flip - INT8_MAX,
                    std::ranges::min(least) - flip - INT8_MIN);
}

int32_t mean_zero(const Value* zeros, DType dtype) {
  if (!zeros) return 0;
  const auto numbers = zeros->is_constant() ? numbers_of(zeros->tensor) : std::nullopt;
  if (!numbers || numbers->empty()) return neutral_shift(dtype);
  return static_cast<int32_t>(
      std::lround(std::reduce(numbers->begin(), numbers->end()) / static_cast<double>(numbers->size())));
}

/// Writes one quad for each of `count` columns, which are `step` apart in the source.
void gather_quads(const uint8_t* source, const int64_t* places, int64_t step, int64_t count, uint8_t shift,
                  uint32_t* __restrict quads) {
  uint32_t real = 0;
  std::array<const uint8_t*, 4> from{};
  for (size_t index = 0; index < from.size(); ++index) {
    real |= places[index] < 0 ? 0 : uint32_t{UINT8_MAX} << 8 * index;
    from[index] = source + std::max<int64_t>(places[index], 0);
  }
  constexpr uint32_t kSigns = 0x80808080U;
  const uint32_t shifts = shift * 0x01010101U;
  const auto quad_at = [&](int64_t at) {
    const uint32_t quad = from[0][at] | from[1][at] << 8 | from[2][at] << 16 | uint32_t{from[3][at]} << 24;
    // Each byte loses the shift, and borrows nothing from its neighbour.
    return (((quad | kSigns) - (shifts & ~kSigns)) ^ ((quad ^ ~shifts) & kSigns)) & real;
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
      panel_bytes_(4 * depth_quads() * round_up(order.columns, lanes())),
      sum_bytes_(4 * round_up(order.columns, kStripColumns)),
      plan_bytes_per_panel_(windows() * (PairRun::kWindowBytes / 2 + int64_t{sizeof(PairRun)})),
      group_bytes_(round_up<int64_t>(
          panel_bytes_ + sum_bytes_ + plan_bytes_per_panel_ * divide_up(order.columns, panel_columns()),
          kCacheLine)) {}

void IntegerMatrix::add_to(KernelWeights& weights, const Tensor& source, const Value* zeros,
                           int64_t count) const {
  const int32_t wanted = mean_zero(zeros, source.dtype());
  WeightLayout layout{{},
                      {order_.groups, order_.columns, order_.has_columns_last ? 0 : order_.taps,
                       order_.depthwise_width > 0 ? -order_.depthwise_width : order_.segments},
                      count * byte_size()};
  text("i8 {}x{}{} {}", panel_columns() / lanes(), lanes(), has_runs() ? "p" : "", wanted)
      .copy(layout.format.data(), layout.format.size() - 1);
  weights.add(source, layout, [&](const Tensor& elements, std::byte* packed) {
    const int32_t shift = fitting_shift(elements, wanted);
    for (int64_t index = 0; index < count; ++index) {
      pack_shifted(elements.bytes().data() + elements.size() / count * index, shift,
                   packed + index * byte_size(), &weights.pool());
    }
  });
}

void IntegerMatrix::pack(const std::byte* source, DType dtype, std::byte* packed, ThreadPool* pool) const {
  pack_shifted(source, neutral_shift(dtype), packed, pool);
}

void IntegerMatrix::pack_shifted(const std::byte* source, int32_t shift, std::byte* packed,
                                 ThreadPool* pool) const {
  std::memset(packed, 0, kHeaderBytes);
  std::memcpy(packed, &shift, sizeof(shift));
  for (int64_t group = 0; group < order_.groups; ++group)
    std::memset(packed + kHeaderBytes + group * group_bytes_ + panel_bytes_, 0, group_bytes_ - panel_bytes_);
  const std::vector<int64_t> sources = order_.sources();
  const int64_t width = panel_columns();
  const int64_t panels = divide_up(order_.columns, width);
  const auto pack_panels = [&](int64_t begin, int64_t end, int) {
    for (int64_t index = begin; index < end; ++index)
      pack_panel(reinterpret_cast<const uint8_t*>(source), sources, index / panels, index % panels * width,
                 packed);
  };
  if (pool)
    pool->run_ranges(order_.groups * panels, rows_per_task(order_.depth() * width), pack_panels);
  else
    pack_panels(0, order_.groups * panels, 0);
}

void IntegerMatrix::pack_panel(const uint8_t* source, std::span<const int64_t> sources, int64_t group,
                               int64_t column, std::byte* packed) const {
  const IntegerTiles place = panel(packed, group, column);
  auto* weights = const_cast<int8_t*>(place.panel);
  auto* quads = reinterpret_cast<uint32_t*>(weights);
  auto* sums = const_cast<int32_t*>(column_sums(packed, group, column));
  const int64_t width = place.vectors * lanes();
  const int64_t count = std::min(width, order_.columns - column);
  const int64_t step = order_.has_columns_last ? 1 : order_.depth();
  for (int64_t quad = 0; quad < depth_quads(); ++quad, quads += width) {
    gather_quads(source + group * order_.columns * order_.depth() + column * step, &sources[4 * quad], step,
                 count, static_cast<uint8_t>(shift(packed)), quads);
    std::fill(quads + count, quads + width, 0);
    add_quads(quads, count, sums);
  }
  if (has_runs()) {
    plan_pair_runs({weights, width, order_.segments, order_.quads()}, const_cast<PairRun*>(place.runs),
                   const_cast<uint8_t*>(place.orders));
  }
}

IntegerTiles IntegerMatrix::panel(const std::byte* packed, int64_t group, int64_t column) const {
  const std::byte* start = group_start(packed, group);
  const std::byte* plan =
      start + panel_bytes_ + sum_bytes_ + column / panel_columns() * plan_bytes_per_panel_;
  return {.quads = order_.quads(),
          .panel = reinterpret_cast<const int8_t*>(start) + 4 * depth_quads() * column,
          .vectors = std::min(panel_columns() / lanes(), divide_up(order_.columns - column, lanes())),
          .runs = reinterpret_cast<const PairRun*>(plan),
          .orders = reinterpret_cast<const uint8_t*>(plan) + windows() * sizeof(PairRun)};
}

}  // namespace skewline::cpu
