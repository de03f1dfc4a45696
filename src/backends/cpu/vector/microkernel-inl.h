// The register tile of the float product. Highway includes this once per target.
#if defined(SKEWLINE_VECTOR_MICROKERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKEWLINE_VECTOR_MICROKERNEL_INL_H
#undef SKEWLINE_VECTOR_MICROKERNEL_INL_H
#else
#define SKEWLINE_VECTOR_MICROKERNEL_INL_H
#endif

#include "backends/cpu/vector/finish.h"
#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {

/// All that the product needs to know of an instruction set. A tile is two vectors wide.
struct Microkernel {
  /// As many as leave registers for a row of the panel and for a factor.
  int rows;
  /// The steps along the depth that one turn of the loop takes.
  int unrolled;
  /// The cache lines that a turn may ask for, which are enough to hide memory behind 24 rows.
  int fetches;
  /// Its blocks of weights are so many times smaller than the cache allows. A block is fetched beside the one
  /// before, and only a small one is sure to be as wide as that, where a task has few wide panels.
  int block_parts = 1;
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
constexpr Microkernel kMicrokernel{.rows = 12, .unrolled = 4, .fetches = 4, .block_parts = 4};
#elif HWY_ARCH_ARM_A64
constexpr Microkernel kMicrokernel{.rows = 12, .unrolled = 4, .fetches = 1};
#else
constexpr Microkernel kMicrokernel{.rows = 6, .unrolled = 8, .fetches = 2};
#endif

/// A few rows against some panels, over some of the depth.
struct Strip {
  const float* a;
  int64_t a_stride;
  /// From one panel to the next.
  int64_t a_step;
  /// The depth lies in runs at these offsets from each row's start.
  const int64_t* runs;
  int64_t run_count;
  /// The length of a run, in unrolled turns and what is left.
  int64_t turns;
  int64_t single_steps;
  const float* panels;
  int64_t panel_stride;
  int64_t panel_count;
  /// May be null.
  const float* scales;
  float* c;
  int64_t c_stride;
  /// The columns in the last vector of each tile.
  size_t last_columns;
  bool is_first_block;
  /// Does nothing before the last block. Its pointers are moved to this strip.
  Finish finish;
  /// Memory to fetch beside the first panel, and how far that moves on with each fetch and with each panel.
  const float* upcoming;
  int64_t fetch_step;
  int64_t fetch_stride;
};

/// Hides a value from the compiler, which would otherwise keep more derived ones than there are registers.
template <class Scalar>
HWY_INLINE Scalar concealed(Scalar value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <class Float>
HWY_INLINE void advance(Float*& pointer, int64_t count) {
  pointer = concealed(pointer + count);
}

HWY_INLINE void multiply_add(const float* a, Vec left, Vec right, Vec& sum_left, Vec& sum_right) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // The tile needs nearly all registers. Left to itself, GCC loads ahead and spills sums, which costs a
  // fifth.
  Vec factor;
  asm volatile("vbroadcastss %3, %2\n\tvfmadd231ps %4, %2, %0\n\tvfmadd231ps %5, %2, %1"
               : "+v"(sum_left.raw), "+v"(sum_right.raw), "=&v"(factor.raw)
               : "m"(*a), "v"(left.raw), "v"(right.raw));
#else
  const Vec factor = splat(*a);
  sum_left = hn::MulAdd(factor, left, sum_left);
  sum_right = hn::MulAdd(factor, right, sum_right);
#endif
}

// The sums stay in registers only if every loop over the rows is unrolled, and no lambda captures them.
#define SKEWLINE_EACH_ROW HWY_UNROLL(12) for (int row = 0; row < kRows; ++row)

/// With one vector, only the `last_` sums exist. `Last` is Whole or Tail, and moves those.
template <int kRows, int kVectors>
class Tile {
 public:
  /// GCC builds an implicit constructor for the baseline, into which those of NEON's vectors cannot be
  /// inlined.
  HWY_INLINE Tile() = default;

  template <class Last>
  HWY_INLINE void start(const float* bias, Last io) {
    const Vec first = bias && kVectors == 2 ? Whole::load(bias) : splat(0);
    const Vec last = bias ? io.load(bias + last_offset()) : splat(0);
    SKEWLINE_EACH_ROW first_[row] = first, last_[row] = last;
  }

  HWY_INLINE void multiply(const Strip& strip, const float* a, const float* panel, const float* upcoming) {
    constexpr int kStepsPerFetch = kMicrokernel.unrolled / kMicrokernel.fetches;
    const int64_t fetch_step = strip.fetch_step;
    stride_ = strip.a_stride * sizeof(float);
    for (int64_t run = 0; run < strip.run_count; ++run) {
      SKEWLINE_EACH_ROW if (row % 3 == 0) rows_[row] = a + strip.runs[run] + row * strip.a_stride;
      for (int64_t left = strip.turns; left > 0; --left) {
        HWY_UNROLL(8)
        for (int at = 0; at < kMicrokernel.unrolled; ++at) {
          if (at % kStepsPerFetch == 0) {
            __builtin_prefetch(upcoming, 0, 2);
            advance(upcoming, fetch_step);
          }
          step(panel, at);
        }
        move_on(panel, kMicrokernel.unrolled);
      }
      for (int64_t left = strip.single_steps; left > 0; --left) {
        step(panel, 0);
        move_on(panel, 1);
      }
    }
  }

  /// Sums of scaled weights get their bias afterwards, and so start from zero.
  template <class Last>
  HWY_INLINE void rescale(const float* scales, const float* bias, Last io) {
    const Vec first = bias && kVectors == 2 ? Whole::load(bias) : splat(0);
    const Vec last = bias ? io.load(bias + last_offset()) : splat(0);
    SKEWLINE_EACH_ROW {
      if constexpr (kVectors == 2) first_[row] = hn::MulAdd(first_[row], Whole::load(scales), first);
      last_[row] = hn::MulAdd(last_[row], Whole::load(scales + last_offset()), last);
    }
  }

  template <class Last>
  HWY_INLINE void finish(const Strip& strip, const float* residual, float* c, Last io) {
    const int64_t stride = strip.c_stride;
    if (!strip.is_first_block) add(c, stride, io);
    if (residual) add(residual, stride, io);
    if (const Vec low = splat(strip.finish.low); strip.finish.low > -INFINITY) {
      SKEWLINE_EACH_ROW first_[row] = at_least(first_[row], low), last_[row] = at_least(last_[row], low);
    }
    if (const Vec high = splat(strip.finish.high); strip.finish.high < INFINITY) {
      SKEWLINE_EACH_ROW first_[row] = at_most(first_[row], high), last_[row] = at_most(last_[row], high);
    }
    SKEWLINE_EACH_ROW {
      if constexpr (kVectors == 2) Whole::store(first_[row], c);
      io.store(last_[row], c + last_offset());
      advance(c, stride);
    }
  }

 private:
  static HWY_INLINE size_t last_offset() { return (kVectors - 1) * lanes(); }

  HWY_INLINE void step(const float* panel, int at) {
    const Vec first = hn::Load(Floats(), panel + 2 * at * lanes());
    const Vec last = hn::Load(Floats(), panel + 2 * at * lanes() + last_offset());
    SKEWLINE_EACH_ROW {
      stride_ = concealed(stride_);
      const auto* a = reinterpret_cast<const float*>(reinterpret_cast<const char*>(rows_[row / 3 * 3]) +
                                                     row % 3 * stride_);
      if constexpr (kVectors == 2)
        multiply_add(a + at, first, last, first_[row], last_[row]);
      else
        last_[row] = hn::MulAdd(splat(a[at]), last, last_[row]);
    }
  }

  HWY_INLINE void move_on(const float*& panel, int steps) {
    SKEWLINE_EACH_ROW if (row % 3 == 0) advance(rows_[row], steps);
    advance(panel, 2 * steps * lanes());
  }

  template <class Last>
  HWY_INLINE void add(const float* terms, int64_t stride, Last io) {
    SKEWLINE_EACH_ROW {
      if constexpr (kVectors == 2) first_[row] = hn::Add(first_[row], Whole::load(terms));
      last_[row] = hn::Add(last_[row], io.load(terms + last_offset()));
      advance(terms, stride);
    }
  }

  Vec first_[kRows];
  Vec last_[kRows];
  /// Only every third is used, since an address can add the stride once or twice.
  const float* rows_[kRows];
  size_t stride_;
};

#undef SKEWLINE_EACH_ROW

template <int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_strip(const Strip& strip) {
  for (int64_t index = 0; index < strip.panel_count; ++index) {
    const auto column = static_cast<int64_t>(2 * lanes()) * index;
    float* const c = strip.c + column;
    const float* const residual = strip.finish.residual ? strip.finish.residual + column : nullptr;
    const auto fetch = [&](const float* line) HWY_ATTR {
      for (int row = 0; row < kRows; ++row, advance(line, strip.c_stride)) {
        __builtin_prefetch(line);
        if constexpr (kVectors * HWY_MAX_BYTES > 64) __builtin_prefetch(line + lanes());
      }
    };
    // A shallow tile would end before the lines arrive.
    constexpr int64_t kLeastTurnsToFetch = 6;
    if (strip.turns * strip.run_count >= kLeastTurnsToFetch) fetch(c);
    if (residual) fetch(residual);

    Tile<kRows, kVectors> tile;
    const float* const bias = strip.finish.bias ? strip.finish.bias + column : nullptr;
    const bool is_whole = strip.last_columns == lanes();
    const float* const start = strip.scales ? nullptr : bias;
    is_whole ? tile.start(start, Whole()) : tile.start(start, Tail{strip.last_columns});
    tile.multiply(strip, strip.a + index * strip.a_step, strip.panels + index * strip.panel_stride,
                  strip.upcoming + index * strip.fetch_stride);
    if (strip.scales) {
      is_whole ? tile.rescale(strip.scales + column, bias, Whole())
               : tile.rescale(strip.scales + column, bias, Tail{strip.last_columns});
    }
    is_whole ? tile.finish(strip, residual, c, Whole())
             : tile.finish(strip, residual, c, Tail{strip.last_columns});
  }
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
