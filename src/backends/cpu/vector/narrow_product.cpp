#include "backends/cpu/vector/narrow_product.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/narrow_product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

/// `columns` are dense.
template <int kRows, int kColumns>
HWY_INLINE void dot_rows(const Gemm& job, const float* columns, std::span<const int64_t> runs,
                         int64_t first) {
  constexpr int kSums = kRows * kColumns;
  Vec sums[kSums];
  HWY_UNROLL(12)
  for (Vec& sum : sums) sum = splat(0);
  const int64_t length = job.depth / std::ssize(runs);
  for (const int64_t start : runs) {
    const float* rows = job.a + first * job.a_stride + start;
    for_each_vector(length, [&](size_t i, auto io) HWY_ATTR {
      HWY_UNROLL(12)
      for (int sum = 0; sum < kSums; ++sum) {
        sums[sum] = hn::MulAdd(io.load(rows + sum / kColumns * job.a_stride + i),
                               io.load(columns + sum % kColumns * job.depth + i), sums[sum]);
      }
    });
    columns += length;
  }
  HWY_UNROLL(12)
  for (int sum = 0; sum < kSums; ++sum) {
    const int64_t offset = (first + sum / kColumns) * job.c_stride;
    job.c[offset + sum % kColumns] =
        job.finish.of(hn::ReduceSum(Floats(), sums[sum]), offset, sum % kColumns);
  }
}

template <int kColumns>
HWY_FLATTEN void multiply_narrow(const Gemm& given, const float* columns) {
  constexpr int kRows = kColumns < 3 ? 4 : 3;
  constexpr std::array<int64_t, 1> kDense{0};
  const Gemm job = given;
  const std::span<const int64_t> runs = job.runs.empty() ? kDense : job.runs;
  int64_t row = 0;
  for (; row + kRows <= job.rows; row += kRows) dot_rows<kRows, kColumns>(job, columns, runs, row);
  for (; row < job.rows; ++row) dot_rows<1, kColumns>(job, columns, runs, row);
}

}  // namespace

void multiply_few_columns(const Gemm& job, float* room) {
  for (int64_t column = 0; column < job.columns; ++column) {
    for (int64_t k = 0; k < job.depth; ++k)
      room[column * job.depth + k] = job.panels[k * 2 * lanes() + column];
  }
  std::array{multiply_narrow<1>, multiply_narrow<2>, multiply_narrow<3>}.at(job.columns - 1)(job, room);
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(multiply_few_columns);

bool is_narrow(int64_t columns, int64_t run) {
  // To add up the lanes of each result takes as long as some 20 terms do in a tile.
  return columns > 0 && columns <= 3 && run >= 24 * columns;
}

void narrow_gemm(const Gemm& job, float* room) { HWY_DYNAMIC_DISPATCH(multiply_few_columns)(job, room); }

}  // namespace skewline::cpu
#endif
