#include "backends/cpu/vector/row_product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/row_product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

/// The matrix comes from memory, so it is fetched this many floats ahead.
constexpr int64_t kAhead = 512;

/// For a matrix whose columns are dense.
template <int kColumns>
HWY_INLINE void dot_columns(const RowProduct& job, int64_t first) {
  Vec sums[kColumns];
  HWY_UNROLL(4)
  for (Vec& sum : sums) sum = splat(0);
  for_each_vector(job.depth, [&](size_t i, auto io) HWY_ATTR {
    const Vec factor = io.load(job.row + i);
    HWY_UNROLL(4)
    for (int column = 0; column < kColumns; ++column) {
      const float* from = job.matrix + (first + column) * job.column_stride + i;
      __builtin_prefetch(from + kAhead);
      sums[column] = hn::MulAdd(factor, io.load(from), sums[column]);
    }
  });
  HWY_UNROLL(4)
  for (int column = 0; column < kColumns; ++column)
    job.result[first + column] = hn::ReduceSum(Floats(), sums[column]);
}

/// For a matrix whose rows are dense.
template <int kVectors, class Io>
HWY_INLINE void weigh_rows(const RowProduct& job, int64_t first, Io io) {
  Vec sums[kVectors];
  HWY_UNROLL(8)
  for (Vec& sum : sums) sum = splat(0);
  const float* from = job.matrix + first;
  for (int64_t k = 0; k < job.depth; ++k, from += job.row_stride) {
    const Vec factor = splat(job.row[k]);
    HWY_UNROLL(8)
    for (int vector = 0; vector < kVectors; ++vector) {
      __builtin_prefetch(from + vector * lanes() + kAhead);
      sums[vector] = hn::MulAdd(factor, io.load(from + vector * lanes()), sums[vector]);
    }
  }
  HWY_UNROLL(8)
  for (int vector = 0; vector < kVectors; ++vector)
    io.store(sums[vector], job.result + first + vector * lanes());
}

}  // namespace

void multiply_lone_row(const RowProduct& given) {
  const RowProduct job = given;
  int64_t done = 0;
  if (job.column_stride != 1) {
    for (; done + 4 <= job.columns; done += 4) dot_columns<4>(job, done);
    for (; done < job.columns; ++done) dot_columns<1>(job, done);
    return;
  }
  const auto width = static_cast<int64_t>(lanes());
  for (; done + 8 * width <= job.columns; done += 8 * width) weigh_rows<8>(job, done, Whole());
  for (; done + 4 * width <= job.columns; done += 4 * width) weigh_rows<4>(job, done, Whole());
  for_each_vector(job.columns - done, [&](size_t i, auto io) HWY_ATTR {
    weigh_rows<1>(job, done + static_cast<int64_t>(i), io);
  });
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(multiply_lone_row);

void multiply_row(const RowProduct& job) { HWY_DYNAMIC_DISPATCH(multiply_lone_row)(job); }

}  // namespace skewline::cpu
#endif
