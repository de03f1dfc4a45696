#include "backends/cpu/vector/rows.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

/// The sum of term(index, io) over a row. Blocks are summed apart, so that a long row loses no precision.
template <class Term>
HWY_INLINE float sum_terms(size_t count, Term term) {
  constexpr size_t kBlock = 2048;
  double total = 0;
  for (size_t start = 0; start < count; start += kBlock) {
    const size_t end = std::min(count, start + kBlock);
    Vec even = splat(0);
    Vec odd = splat(0);
    size_t i = start;
    for (; i + 2 * lanes() <= end; i += 2 * lanes()) {
      even = hn::Add(even, term(i, Whole()));
      odd = hn::Add(odd, term(i + lanes(), Whole()));
    }
    for_each_vector(
        end - i, [&](size_t j, auto io) HWY_ATTR { even = hn::Add(even, io.only_valid(term(i + j, io))); });
    total += hn::ReduceSum(Floats(), hn::Add(even, odd));
  }
  return static_cast<float>(total);
}

HWY_INLINE float sum(const float* row, size_t count) {
  return sum_terms(count, [&](size_t i, auto io) HWY_ATTR { return io.load(row + i); });
}

/// The largest of sign * element.
HWY_INLINE float largest(const float* row, size_t count, float sign) {
  Vec best = splat(-INFINITY);
  auto any_nan = hn::MaskFalse(Floats());
  for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
    const Vec x = hn::Mul(io.load(row + i, -sign * INFINITY), splat(sign));
    any_nan = hn::Or(any_nan, hn::IsNaN(x));
    best = hn::Max(best, x);
  });
  return hn::AllFalse(Floats(), any_nan) ? hn::ReduceMax(Floats(), best) : NAN;
}

HWY_INLINE Vec add(Vec a, Vec b) { return hn::Add(a, b); }

template <Vec (*combine)(Vec, Vec)>
HWY_INLINE void combine_with(const float* const* rows, size_t row_count, size_t count, float scale,
                             float* out) {
  for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
    Vec result = io.load(rows[0] + i);
    for (size_t row = 1; row < row_count; ++row) result = combine(result, io.load(rows[row] + i));
    io.store(hn::Mul(result, splat(scale)), out + i);
  });
}

}  // namespace

float reduce(Combine combine, const float* row, size_t count) {
  if (combine == Combine::Sum) return sum(row, count);
  return combine == Combine::Max ? largest(row, count, 1) : -largest(row, count, -1);
}

HWY_FLATTEN void reduce_each(Combine combine, const float* block, size_t rows, size_t count, float scale,
                             float* out) {
  for (size_t row = 0; row < rows; ++row) out[row] = reduce(combine, block + row * count, count) * scale;
}

void place_largest(const float* block, size_t rows, size_t count, float sign, int64_t* places) {
  for (size_t row = 0; row < rows; ++row, block += count) {
    const Vec best = splat(sign * largest(block, count, sign));
    intptr_t lane = -1;
    size_t first = 0;
    for (; first < count; first += lanes()) {
      const Vec x = Tail{std::min(lanes(), count - first)}.load(block + first, -sign * INFINITY);
      if ((lane = hn::FindFirstTrue(Floats(), hn::Or(hn::Eq(x, best), hn::IsNaN(x)))) >= 0) break;
    }
    places[row] = static_cast<int64_t>(first) + lane;
  }
}

void combine_all(Combine combine, const float* const* rows, size_t row_count, size_t count, float scale,
                 float* out) {
  if (combine == Combine::Sum) combine_with<add>(rows, row_count, count, scale, out);
  if (combine == Combine::Max) combine_with<maximum>(rows, row_count, count, scale, out);
  if (combine == Combine::Min) combine_with<minimum>(rows, row_count, count, scale, out);
}

void scale_each(const float* block, size_t rows, size_t count, const float* factors, float* out) {
  for (size_t row = 0; row < rows; ++row, block += count, out += count) {
    for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
      io.store(hn::Mul(io.load(block + i), io.load(factors + i)), out + i);
    });
  }
}

void scale_down(const float* block, size_t rows, size_t count, const float* factors, float* out) {
  for (size_t row = 0; row < rows; ++row, block += count, out += count) {
    for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
      io.store(hn::Mul(io.load(block + i), splat(factors[row])), out + i);
    });
  }
}

HWY_INLINE Vec add_tap(Vec sum, Vec weight, Vec x) { return hn::Add(sum, hn::Mul(weight, x)); }

void blend(const float* rows, size_t count, std::span<const Tap> taps, float* out) {
  // Four vectors share each tap's weight, and their sums overlap in time.
  size_t done = 0;
  for (; done + 4 * lanes() <= count; done += 4 * lanes()) {
    std::array sums{splat(0), splat(0), splat(0), splat(0)};
    for (const Tap& tap : taps) {
      const Vec weight = splat(static_cast<float>(tap.weight));
      HWY_UNROLL(4)
      for (size_t v = 0; v < 4; ++v)
        sums[v] = add_tap(sums[v], weight, Whole::load(rows + tap.source * count + done + v * lanes()));
    }
    HWY_UNROLL(4)
    for (size_t v = 0; v < 4; ++v) Whole::store(sums[v], out + done + v * lanes());
  }
  for_each_vector(count - done, [&](size_t i, auto io) HWY_ATTR {
    Vec sum = splat(0);
    for (const Tap& tap : taps)
      sum =
          add_tap(sum, splat(static_cast<float>(tap.weight)), io.load(rows + tap.source * count + done + i));
    io.store(sum, out + done + i);
  });
}

void softmax(const float* row, size_t count, float* out) {
  const Vec peak = splat(largest(row, count, 1));
  const Vec scale = splat(1 / sum_terms(count, [&](size_t i, auto io) HWY_ATTR {
                            const Vec weight = exp_of_negative(hn::Sub(io.load(row + i, -INFINITY), peak));
                            io.store(weight, out + i);
                            return weight;
                          }));
  for_each_vector(count,
                  [&](size_t i, auto io) HWY_ATTR { io.store(hn::Mul(io.load(out + i), scale), out + i); });
}

// All rows go through one pass before the next, so that their reductions overlap. A NaN reaches the sum by
// itself.
void exponentiate(float* block, size_t rows, size_t count, float* sums) {
  for (size_t row = 0; row < rows; ++row) {
    Vec best = splat(-INFINITY);
    for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
      best = hn::Max(best, io.load(block + row * count + i, -INFINITY));
    });
    sums[row] = hn::ReduceMax(Floats(), best);
  }
  for (size_t row = 0; row < rows; ++row) {
    float* line = block + row * count;
    const Vec peak = splat(sums[row]);
    const auto weigh = [&](Vec x) HWY_ATTR { return exp_of_negative(hn::Sub(x, peak)); };
    Vec total = splat(0);
    size_t done = 0;
    for (; done + 2 * lanes() <= count; done += 2 * lanes()) {
      const Vec even = weigh(Whole::load(line + done));
      const Vec odd = weigh(Whole::load(line + done + lanes()));
      Whole::store(even, line + done);
      Whole::store(odd, line + done + lanes());
      total = hn::Add(total, hn::Add(even, odd));
    }
    for_each_vector(count - done, [&](size_t i, auto io) HWY_ATTR {
      const Vec weight = weigh(io.load(line + done + i, -INFINITY));
      io.store(weight, line + done + i);
      total = hn::Add(total, io.only_valid(weight));
    });
    sums[row] = hn::ReduceSum(Floats(), total);
  }
}

void divide(float* block, size_t rows, size_t count, size_t stride, const float* sums) {
  for (size_t row = 0; row < rows; ++row, block += stride) {
    const Vec scale = splat(1 / sums[row]);
    for_each_vector(
        count, [&](size_t i, auto io) HWY_ATTR { io.store(hn::Mul(io.load(block + i), scale), block + i); });
  }
}

void log_softmax(const float* row, size_t count, float* out) {
  const Vec peak = splat(largest(row, count, 1));
  const float total = sum_terms(count, [&](size_t i, auto io) HWY_ATTR {
    return exp_of_negative(hn::Sub(io.load(row + i, -INFINITY), peak));
  });
  // Where the peak's own 1 has absorbed all other terms, the logarithm is their sum.
  const Vec offset = splat(total != 1 ? std::log(total) : sum_terms(count, [&](size_t i, auto io) HWY_ATTR {
    const Vec x = io.load(row + i, -INFINITY);
    return hn::IfThenZeroElse(hn::Eq(x, peak), exp_of_negative(hn::Sub(x, peak)));
  }));
  for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
    io.store(hn::Sub(hn::Sub(io.load(row + i), peak), offset), out + i);
  });
}

float squares_about(const float* row, size_t count, float mean) {
  return sum_terms(count, [&](size_t i, auto io) HWY_ATTR {
    const Vec deviation = hn::Sub(io.load(row + i), splat(mean));
    return hn::Mul(deviation, deviation);
  });
}

// A few rows at a time get two passes, and are then merged into those before by Chan's formula.
void moments(const float* block, size_t rows, size_t count, float* means, float* squares) {
  constexpr size_t kStripRows = 8;
  std::fill_n(means, count, 0.0F);
  std::fill_n(squares, count, 0.0F);
  for (size_t done = 0; done < rows; done += kStripRows) {
    const size_t fresh = std::min(kStripRows, rows - done);
    const float* strip = block + done * count;
    const Vec inverse = splat(1 / static_cast<float>(fresh));
    const float share = static_cast<float>(fresh) / static_cast<float>(done + fresh);
    for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
      const Vec origin = io.load(block + i);
      const auto term = [&](size_t row)
                            HWY_ATTR { return hn::Sub(io.load(strip + row * count + i), origin); };
      Vec mean = splat(0);
      for (size_t row = 0; row < fresh; ++row) mean = hn::Add(mean, term(row));
      mean = hn::Mul(mean, inverse);
      const Vec before = io.load(means + i);
      const Vec gap = hn::Sub(mean, before);
      Vec total = hn::Mul(hn::Mul(gap, splat(share * static_cast<float>(done))), gap);
      for (size_t row = 0; row < fresh; ++row) {
        const Vec deviation = hn::Sub(term(row), mean);
        total = hn::MulAdd(deviation, deviation, total);
      }
      io.store(hn::MulAdd(gap, splat(share), before), means + i);
      io.store(hn::Add(io.load(squares + i), total), squares + i);
    });
  }
}

// Two passes, since the mean of squares less the square of the mean cancels badly.
void normalize(const RowNorm& norm, const float* row, size_t count, float* out) {
  const auto length = static_cast<float>(count);
  const float centre = norm.subtracts_mean ? sum(row, count) / length : 0;
  const Vec mean = splat(centre);
  const Vec inverse = splat(1 / std::sqrt(squares_about(row, count, centre) / length + norm.epsilon));
  const float* scale = norm.scale;
  const float* bias = norm.bias;
  for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
    const Vec scaled = hn::Mul(hn::Mul(hn::Sub(io.load(row + i), mean), inverse), io.load(scale + i));
    io.store(bias ? hn::Add(scaled, io.load(bias + i)) : scaled, out + i);
  });
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(reduce);
HWY_EXPORT(reduce_each);
HWY_EXPORT(place_largest);
HWY_EXPORT(combine_all);
HWY_EXPORT(scale_each);
HWY_EXPORT(scale_down);
HWY_EXPORT(blend);
HWY_EXPORT(softmax);
HWY_EXPORT(exponentiate);
HWY_EXPORT(divide);
HWY_EXPORT(log_softmax);
HWY_EXPORT(squares_about);
HWY_EXPORT(moments);
HWY_EXPORT(normalize);

float reduce_row(Combine combine, const float* row, size_t count) {
  return HWY_DYNAMIC_DISPATCH(reduce)(combine, row, count);
}

void reduce_rows(Combine combine, const float* block, size_t rows, size_t count, float scale, float* out) {
  HWY_DYNAMIC_DISPATCH(reduce_each)(combine, block, rows, count, scale, out);
}

void place_largest_in_rows(const float* block, size_t rows, size_t count, float sign, int64_t* places) {
  HWY_DYNAMIC_DISPATCH(place_largest)(block, rows, count, sign, places);
}

void combine_rows(Combine combine, const float* const* rows, size_t row_count, size_t count, float scale,
                  float* out) {
  HWY_DYNAMIC_DISPATCH(combine_all)(combine, rows, row_count, count, scale, out);
}

void scale_columns(const float* block, size_t rows, size_t count, const float* factors, float* out) {
  HWY_DYNAMIC_DISPATCH(scale_each)(block, rows, count, factors, out);
}

void scale_each_row(const float* block, size_t rows, size_t count, const float* factors, float* out) {
  HWY_DYNAMIC_DISPATCH(scale_down)(block, rows, count, factors, out);
}

void blend_rows(const float* rows, size_t count, std::span<const Tap> taps, float* out) {
  HWY_DYNAMIC_DISPATCH(blend)(rows, count, taps, out);
}

void softmax_row(const float* row, size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(softmax)(row, count, out);
}

void exponentiate_rows(float* block, size_t rows, size_t count, float* sums) {
  HWY_DYNAMIC_DISPATCH(exponentiate)(block, rows, count, sums);
}
void divide_rows(float* block, size_t rows, size_t count, size_t stride, const float* sums) {
  HWY_DYNAMIC_DISPATCH(divide)(block, rows, count, stride, sums);
}
void log_softmax_row(const float* row, size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(log_softmax)(row, count, out);
}

float squared_distance(const float* row, size_t count, float mean) {
  return HWY_DYNAMIC_DISPATCH(squares_about)(row, count, mean);
}

void column_moments(const float* block, size_t rows, size_t count, float* means, float* squares) {
  HWY_DYNAMIC_DISPATCH(moments)(block, rows, count, means, squares);
}

void normalize_row(const RowNorm& norm, const float* row, size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(normalize)(norm, row, count, out);
}

}  // namespace skewline::cpu
#endif
