#include "backends/cpu/vector/paired/paired_gemm.h"

#include <cmath>
#include <utility>
#include <vector>

#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/paired/paired_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/paired/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

/// By the number of rows, less one.
constexpr auto kPairedStrips = []<int... kRow>(std::integer_sequence<int, kRow...>) {
  return std::array{multiply_paired_strip<kRow + 1>...};
}(std::make_integer_sequence<int, kPairedRows>());

/// Even rows share no strip with the others.
std::vector<RowGroup> group_rows(const Gemm& job) {
  std::vector<RowGroup> groups;
  groups.reserve(job.rows / kPairedRows + 2);
  const auto row_at = [&](int64_t row) { return job.a + row * job.a_stride + kRowHeader; };
  const auto is_even = [&](int64_t row) { return !std::isnan(row_at(row)[kRowCorrection]); };
  int64_t even = 0;
  for (int64_t row = 0; row < job.rows; ++row) even += is_even(row) ? 1 : 0;
  for (const bool takes_even : {true, false}) {
    for (int64_t left = takes_even ? even : job.rows - even, row = 0; left > 0; left -= groups.back().count) {
      RowGroup& group = groups.emplace_back();
      group.is_even = takes_even;
      for (const int64_t size = divide_up(left, divide_up<int64_t>(left, kPairedRows)); group.count < size;
           ++row) {
        if (is_even(row) != takes_even) continue;
        group.rows[group.count] = row_at(row);
        group.offsets[group.count++] = row * job.c_stride;
      }
    }
  }
  return groups;
}

/// All rows against some depth of some panels. The block that follows lies `next` floats further on.
void multiply_block(const Gemm& job, const float* corrections, std::span<const RowGroup> groups,
                    int64_t first, int64_t end, int64_t start, int64_t depth, int64_t next) {
  const auto width = static_cast<int64_t>(2 * lanes());
  const Finish finish = start + depth == job.depth ? job.finish : Finish();
  // The next block is fetched evenly over all strips, since a burst would stall on the memory.
  const int64_t fetches = depth / 3 + 1;
  const int64_t fetch_step =
      std::min<int64_t>(kCacheLine / sizeof(float), divide_up(depth * width, fetches * std::ssize(groups)));
  PairedStrip strip{};
  strip.start = start;
  strip.finish = finish;
  for (int64_t fetched = 0; const RowGroup& group : groups) {
    for (int64_t column = first; column < end; column += width) {
      const bool pairs = group.is_even && !std::isnan(corrections[column]);
      strip.turns = pairs ? depth / kPairedTurn : 0;
      strip.single_steps = depth - strip.turns * kPairedTurn;
      strip.panel = job.panels + column * job.depth + start * width;
      strip.scales = job.column_scales + column;
      strip.corrections = pairs && start == 0 ? corrections + column : nullptr;
      strip.c = job.c + column;
      strip.columns = std::min(width, end - column);
      if (finish.bias) strip.finish.bias = finish.bias + column;
      if (finish.residual) strip.finish.residual = finish.residual + column;
      strip.upcoming = strip.panel + (fetched < depth * width ? next + fetched : 0);
      strip.fetch_step = pairs ? fetch_step : divide_up<int64_t>(fetch_step, 3);
      kPairedStrips[group.count - 1](group, strip);
    }
    fetched += fetches * fetch_step;
  }
}

}  // namespace

void multiply_paired(const Gemm& job, const float* corrections) {
  constexpr int64_t kMostDepth = 1024;
  // Shallow panels go several at a time, so that each row of the result is written in long runs.
  constexpr int64_t kLeastBlockFloats = 8192;
  const auto width = static_cast<int64_t>(2 * lanes());
  const int64_t step = round_up<int64_t>(divide_up(job.depth, divide_up(job.depth, kMostDepth)), kPairedTurn);
  const int64_t columns = round_up(kLeastBlockFloats / step + 1, width);
  const std::vector<RowGroup> groups = group_rows(job);
  for (int64_t start = 0; start < job.depth; start += step) {
    const int64_t depth = std::min(step, job.depth - start);
    for (int64_t first = 0; first < job.columns; first += columns) {
      const int64_t end = std::min(first + columns, job.columns);
      const int64_t next = end < job.columns           ? (end - first) * job.depth
                           : start + depth < job.depth ? depth * width - first * job.depth
                           : job.has_more_panels       ? (end - first) * job.depth - start * width
                                                       : 0;
      multiply_block(job, corrections, groups, first, end, start, depth, next);
    }
  }
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(multiply_paired);

void paired_gemm(const Gemm& job, const float* corrections) {
  HWY_DYNAMIC_DISPATCH(multiply_paired)(job, corrections);
}

}  // namespace skewline::cpu
#endif
