#include "backends/cpu/vector/paired/scaling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/paired/scaling.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

/// Scaled numbers are about 2 to this. Sums of finite inputs with such small weights are far from
/// overflowing.
constexpr int kScaledExponent = -10;

/// The power of two by which numbers of this mean square are larger than scaled ones.
float scale_for(float mean_square) {
  const int doubled = static_cast<int>(std::bit_cast<uint32_t>(mean_square) >> 23) - 126;
  return std::bit_cast<float>(static_cast<uint32_t>((doubled >> 1) - kScaledExponent + 127) << 23);
}

/// The sign of each element's product with its neighbour, for as long as any vector takes to come round.
constexpr auto kPairSigns = [] {
  std::array<float, 8 * kPairPeriod> signs{};
  for (size_t at = 0; at < signs.size(); at += kPairPeriod) signs[at] = 1, signs[at + 2] = -1;
  return signs;
}();

struct RowSums {
  float squares;
  /// Of the products within pairs, and of their squares.
  float pairs;
  float pair_squares;
};

/// The sums of a product carry its correction, and each pair's own product. Those of random numbers have a
/// third of the mean square's square for each term, and may have this many times it.
constexpr float kMostPairEnergy = 16;

HWY_INLINE RowSums sums_of(const float* row, size_t depth) {
  const size_t paired = depth / kPairedTurn * kPairedTurn;
  Vec squares = splat(0);
  for_each_vector(depth - paired, [&](size_t i, auto io) HWY_ATTR {
    const Vec x = io.load(row + paired + i);
    squares = hn::MulAdd(x, x, squares);
  });
  Vec pairs = splat(0);
  Vec pair_squares = splat(0);
  size_t sign = 0;
  for_each_vector(paired, [&](size_t i, auto io) HWY_ATTR {
    const Vec x = io.load(row + i);
    squares = hn::MulAdd(x, x, squares);
    const Vec pair = hn::Mul(hn::Mul(x, Whole::load(&kPairSigns[sign])), hn::Reverse2(Floats(), x));
    pairs = hn::Add(pairs, pair);
    pair_squares = hn::MulAdd(pair, pair, pair_squares);
    sign = sign + lanes() == kPairSigns.size() ? 0 : sign + lanes();
  });
  return {hn::ReduceSum(Floats(), squares), hn::ReduceSum(Floats(), pairs),
          hn::ReduceSum(Floats(), pair_squares)};
}

HWY_INLINE void scale_row(const float* row, size_t depth, float mean_square, const RowSums& sums,
                          float* scaled) {
  // A quarter of an even row pass a sixteenth of its root mean square.
  constexpr size_t kShare = 4;
  constexpr float kSpread = 16;
  // Beyond these a fourth power may have overflowed or vanished.
  constexpr float kLeast = 0x1p-50F;
  constexpr float kMost = 0x1p40F;
  if (mean_square > kLeast && mean_square < kMost &&
      sums.pairs * sums.pairs + sums.pair_squares <= kMostPairEnergy * sums.squares * mean_square) {
    const float scale = scale_for(mean_square);
    const float inverse = 1 / scale;
    const Vec least_square = splat(mean_square / (kSpread * kSpread));
    size_t large = 0;
    for_each_vector(depth, [&](size_t i, auto io) HWY_ATTR {
      const Vec x = io.load(row + i);
      large += hn::CountTrue(Floats(), hn::Gt(hn::Mul(x, x), least_square));
      Whole::store(hn::Mul(x, splat(inverse)), scaled + i);
    });
    scaled[kRowScale] = scale;
    scaled[kRowCorrection] = sums.pairs * inverse * inverse;
    if (large * kShare >= depth) return;
  }
  std::copy_n(row, depth, scaled);
  scaled[kRowScale] = 1;
  scaled[kRowCorrection] = NAN;
}

/// Scales one vector of a panel's columns. Returns whether they are all even.
bool scale_columns(float* columns, int64_t depth, ColumnFacts<float> facts) {
  // At most an eighth of an even column stay under a thirty-second of its root mean square.
  constexpr float kShare = 8;
  constexpr float kSpread = 32;
  constexpr float kLeast = 0x1p-110F;
  // Larger weights would be scaled down so far that their products with tiny inputs lose digits.
  constexpr float kMost = 0x1p10F;
  const auto at = [&](int64_t row) HWY_ATTR { return columns + row * 2 * lanes(); };
  Vec squares = splat(0);
  Vec other_squares = splat(0);
  Vec bits = splat(0);
  Vec fractions = splat(0);
  for (int64_t row = 0; row < depth; ++row) {
    const Vec x = Whole::load(at(row));
    squares = std::exchange(other_squares, hn::MulAdd(x, x, squares));
    bits = hn::Or(bits, x);
    fractions = hn::Or(fractions, hn::Sub(x, hn::Round(x)));
  }
  squares = hn::Add(squares, other_squares);
  const Vec mean_squares = hn::Div(squares, splat(static_cast<float>(depth)));
  const auto is_ordinary = hn::And(hn::Gt(mean_squares, splat(kLeast)), hn::Lt(mean_squares, splat(kMost)));
  Whole::store(mean_squares, facts.scales);
  std::transform(facts.scales, facts.scales + lanes(), facts.scales, scale_for);
  const Vec scales = hn::IfThenElse(is_ordinary, Whole::load(facts.scales), splat(1));
  // A column of zeros gives zeros, whatever its pairs leave.
  const auto is_zero = hn::Eq(bits, splat(0));
  Whole::store(hn::IfThenZeroElse(is_zero, scales), facts.scales);

  const Vec inverse = hn::Div(splat(1), scales);
  const Vec least = hn::Mul(hn::Sqrt(mean_squares), splat(1 / kSpread));
  Vec small = splat(0);
  const auto scale = [&](int64_t row) HWY_ATTR {
    const Vec x = Whole::load(at(row));
    small = hn::Add(small, hn::IfThenElseZero(hn::Lt(hn::Abs(x), least), splat(1)));
    Whole::store(hn::Mul(x, inverse), at(row));
    return hn::Mul(x, inverse);
  };
  Vec pairs = splat(0);
  Vec pair_squares = splat(0);
  int64_t row = 0;
  for (; row < depth / kPairedTurn * kPairedTurn; row += kPairPeriod) {
    const Vec added = hn::Mul(scale(row), scale(row + 1));
    const Vec subtracted = hn::Mul(scale(row + 2), scale(row + 3));
    scale(row + 4), scale(row + 5);
    pairs = hn::Add(pairs, hn::Sub(added, subtracted));
    pair_squares = hn::MulAdd(added, added, hn::MulAdd(subtracted, subtracted, pair_squares));
  }
  for (; row < depth; ++row) scale(row);
  Whole::store(pairs, facts.corrections);

  const auto count = static_cast<float>(depth);
  const Vec scaled_squares = hn::Mul(hn::Mul(mean_squares, inverse), inverse);
  const auto has_small_pairs =
      hn::Le(hn::MulAdd(pairs, pairs, pair_squares),
             hn::Mul(hn::Mul(scaled_squares, scaled_squares), splat(kMostPairEnergy * count)));
  const auto is_even = hn::And(hn::And(is_ordinary, has_small_pairs), hn::Le(small, splat(count / kShare)));
  // Products of whole numbers are exact term by term, and a model may count on that.
  const auto is_whole = hn::Eq(fractions, splat(0));
  return hn::AllTrue(Floats(), hn::Or(hn::AndNot(is_whole, is_even), is_zero));
}

}  // namespace

void scale_one_panel(float* panel, int64_t depth, ColumnFacts<float> facts) {
  const bool is_left_even = scale_columns(panel, depth, facts);
  const bool is_right_even =
      scale_columns(panel + lanes(), depth, {facts.scales + lanes(), facts.corrections + lanes()});
  if (!is_left_even || !is_right_even) std::fill_n(facts.corrections, 2 * lanes(), NAN);
}

HWY_FLATTEN void scale_all_rows(const float* rows, int64_t stride, int64_t count, int64_t depth,
                                float* scaled) {
  const int64_t scaled_stride = scaled_row_floats(depth);
  const float share = 1 / static_cast<float>(depth);
  // Each row is summed while the one before is scaled, since a scale waits long for its sums.
  RowSums next = sums_of(rows, depth);
  for (int64_t row = 0; row < count; ++row, rows += stride, scaled += scaled_stride) {
    const RowSums own = next;
    if (row + 1 < count) next = sums_of(rows + stride, depth);
    scale_row(rows, depth, own.squares * share, own, scaled + kRowHeader);
  }
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(scale_one_panel);
HWY_EXPORT(scale_all_rows);

void scale_panel(float* panel, int64_t depth, ColumnFacts<float> facts) {
  HWY_DYNAMIC_DISPATCH(scale_one_panel)(panel, depth, facts);
}

int64_t scaled_row_floats(int64_t depth) { return kRowHeader + round_up(depth, kRowHeader); }

void scale_rows(const float* rows, int64_t stride, int64_t count, int64_t depth, float* scaled) {
  HWY_DYNAMIC_DISPATCH(scale_all_rows)(rows, stride, count, depth, scaled);
}

}  // namespace skewline::cpu
#endif
