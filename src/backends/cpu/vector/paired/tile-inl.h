// The register tile of the paired product. Highway includes this once per target.
#if defined(SKEWLINE_VECTOR_PAIRED_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKEWLINE_VECTOR_PAIRED_TILE_INL_H
#undef SKEWLINE_VECTOR_PAIRED_TILE_INL_H
#else
#define SKEWLINE_VECTOR_PAIRED_TILE_INL_H
#endif

#include <algorithm>
#include <array>

#include "backends/cpu/vector/microkernel-inl.h"
#include "backends/cpu/vector/paired/scaling.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {

/// As many as leave registers for three rows of the panel and for the sums of a pair.
constexpr int kPairedRows = kMicrokernel.rows - 2;

/// The rows of a tile, which need not be neighbours.
struct RowGroup {
  std::array<const float*, kPairedRows> rows;
  /// Of each row's results and residuals.
  std::array<int64_t, kPairedRows> offsets;
  int64_t count;
  bool is_even;
};

/// Some of the depth of one panel.
struct PairedStrip {
  int64_t start;
  int64_t turns;
  int64_t single_steps;
  const float* panel;
  const float* scales;
  /// Null unless this is the first block of a paired product.
  const float* corrections;
  float* c;
  int64_t columns;
  Finish finish;
  const float* upcoming;
  int64_t fetch_step;
};

template <bool kSubtracts>
HWY_INLINE void add_pair(Vec a0, Vec a1, Vec b0, Vec b1, Vec& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // As in `multiply_add`, the order must be this one, or sums are spilt.
  Vec x, y;
  if constexpr (kSubtracts) {
    asm volatile("vsubps %6, %3, %1\n\tvsubps %5, %4, %2\n\tvfnmadd231ps %1, %2, %0"
                 : "+v"(sum.raw), "=&v"(x.raw), "=&v"(y.raw)
                 : "v"(a0.raw), "v"(a1.raw), "v"(b0.raw), "v"(b1.raw));
  } else {
    asm volatile("vaddps %6, %3, %1\n\tvaddps %5, %4, %2\n\tvfmadd231ps %1, %2, %0"
                 : "+v"(sum.raw), "=&v"(x.raw), "=&v"(y.raw)
                 : "v"(a0.raw), "v"(a1.raw), "v"(b0.raw), "v"(b1.raw));
  }
#else
  sum = kSubtracts ? hn::NegMulAdd(hn::Sub(a0, b1), hn::Sub(a1, b0), sum)
                   : hn::MulAdd(hn::Add(a0, b1), hn::Add(a1, b0), sum);
#endif
}

#define SKEWLINE_EACH_ROW HWY_UNROLL(10) for (int row = 0; row < kRows; ++row)

template <int kRows>
class PairedTile {
 public:
  HWY_INLINE PairedTile(const RowGroup& group, const PairedStrip& strip) {
    SKEWLINE_EACH_ROW rows_[row] = group.rows[row], left_[row] = right_[row] = splat(0);
    if (!strip.corrections) return;
    const Vec left = hn::Neg(Whole::load(strip.corrections));
    const Vec right = hn::Neg(Whole::load(strip.corrections + lanes()));
    SKEWLINE_EACH_ROW {
      const Vec own = splat(rows_[row][kRowCorrection]);
      left_[row] = hn::Sub(left, own);
      right_[row] = hn::Sub(right, own);
    }
  }

  HWY_INLINE void multiply(const PairedStrip& strip) {
    const float* panel = strip.panel;
    const float* upcoming = strip.upcoming;
    const int64_t fetch_step = strip.fetch_step;
    const auto fetch = [&] {
      __builtin_prefetch(upcoming, 0, 2);
      advance(upcoming, fetch_step);
    };
    SKEWLINE_EACH_ROW advance(rows_[row], strip.start);
    for (const float* end = panel + strip.turns * 2 * kPairedTurn * lanes(); panel < end;
         move_on(panel, kPairedTurn)) {
      HWY_UNROLL(2) for (int at = 0; at < kPairedTurn; at += kPairPeriod) {
        fetch();
        three_steps<false>(panel, at, at + 4);
        fetch();
        three_steps<true>(panel, at + 2, at + 5);
      }
    }
    for (const float* end = panel + strip.single_steps * 2 * lanes(); panel < end; move_on(panel, 1)) {
      fetch();
      const Vec left = hn::Load(Floats(), panel);
      const Vec right = hn::Load(Floats(), panel + lanes());
      SKEWLINE_EACH_ROW multiply_add(rows_[row], left, right, left_[row], right_[row]);
    }
  }

  template <class Io>
  HWY_INLINE void finish(const RowGroup& group, const PairedStrip& strip, Io left_io, Io right_io) {
    const Finish finish = strip.finish;
    const Vec left_scale = Whole::load(strip.scales);
    const Vec right_scale = Whole::load(strip.scales + lanes());
    const Vec left_bias = finish.bias ? left_io.load(finish.bias) : splat(0);
    const Vec right_bias = finish.bias ? right_io.load(finish.bias + lanes()) : splat(0);
    SKEWLINE_EACH_ROW {
      const Vec own = splat(group.rows[row][kRowScale]);
      left_[row] = hn::MulAdd(hn::Mul(left_[row], own), left_scale, left_bias);
      right_[row] = hn::MulAdd(hn::Mul(right_[row], own), right_scale, right_bias);
    }
    if (strip.start > 0) add(group, strip.c, left_io, right_io);
    if (finish.residual) add(group, finish.residual, left_io, right_io);
    SKEWLINE_EACH_ROW {
      float* c = strip.c + group.offsets[row];
      left_io.store(clamp(left_[row], finish.low, finish.high), c);
      right_io.store(clamp(right_[row], finish.low, finish.high), c + lanes());
    }
  }

 private:
  HWY_INLINE void move_on(const float*& panel, int steps) {
    SKEWLINE_EACH_ROW advance(rows_[row], steps);
    advance(panel, 2 * steps * lanes());
  }

  template <bool kSubtracts>
  HWY_INLINE void three_steps(const float* panel, int pair, int single) {
    const auto left = [&](int at) HWY_ATTR { return hn::Load(Floats(), panel + 2 * at * lanes()); };
    const auto right = [&](int at) HWY_ATTR { return hn::Load(Floats(), panel + (2 * at + 1) * lanes()); };
    const Vec left0 = left(pair), right0 = right(pair), left1 = left(pair + 1), right1 = right(pair + 1);
    const Vec left2 = left(single), right2 = right(single);
    SKEWLINE_EACH_ROW {
      const Vec a0 = splat(rows_[row][pair]);
      const Vec a1 = splat(rows_[row][pair + 1]);
      add_pair<kSubtracts>(a0, a1, left0, left1, left_[row]);
      add_pair<kSubtracts>(a0, a1, right0, right1, right_[row]);
      multiply_add(rows_[row] + single, left2, right2, left_[row], right_[row]);
    }
  }

  template <class Io>
  HWY_INLINE void add(const RowGroup& group, const float* terms, Io left_io, Io right_io) {
    SKEWLINE_EACH_ROW {
      left_[row] = hn::Add(left_[row], left_io.load(terms + group.offsets[row]));
      right_[row] = hn::Add(right_[row], right_io.load(terms + group.offsets[row] + lanes()));
    }
  }

  Vec left_[kRows];
  Vec right_[kRows];
  const float* rows_[kRows];
};

template <int kRows>
HWY_NOINLINE HWY_FLATTEN void multiply_paired_strip(const RowGroup& group, const PairedStrip& strip) {
  const auto fetch = [&](const float* first) HWY_ATTR {
    SKEWLINE_EACH_ROW __builtin_prefetch(first + group.offsets[row]),
        __builtin_prefetch(first + group.offsets[row] + lanes());
  };
  fetch(strip.c);
  if (strip.finish.residual) fetch(strip.finish.residual);
  PairedTile<kRows> tile(group, strip);
  tile.multiply(strip);
  const auto columns = static_cast<size_t>(strip.columns);
  if (columns == 2 * lanes())
    tile.finish(group, strip, Whole(), Whole());
  else
    tile.finish(group, strip, Tail{std::min(columns, lanes())}, Tail{columns - std::min(columns, lanes())});
}

#undef SKEWLINE_EACH_ROW

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
