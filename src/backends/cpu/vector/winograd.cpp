#include "backends/cpu/vector/winograd.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

/// The larger square form evaluates at 0, at plus and minus these, and at infinity. They round less than 1
/// and 2 do.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
/// A result may be this many times smaller than the points that it is summed from.
constexpr float kMostCancellation = 64;

HWY_INLINE Vec scaled_add(float factor, Vec x, Vec y) { return hn::MulAdd(splat(factor), x, y); }

// Each transform along one axis reads `in(i)` and calls `out(i, value)`.

template <int kTile>
struct Filter {
  static constexpr int kIn = 3;
  static constexpr int kOut = kTile + 2;

  template <class In, class Out>
  static HWY_INLINE void apply(In in, Out out) {
    const Vec first = in(0), middle = in(1), last = in(2);
    const auto pair = [&](int index, float point, float divisor) HWY_ATTR {
      const Vec even = scaled_add(point * point, last, first);
      out(index, hn::Mul(scaled_add(point, middle, even), splat(1 / divisor)));
      out(index + 1, hn::Mul(scaled_add(-point, middle, even), splat(1 / divisor)));
    };
    if constexpr (kTile == 2) {
      out(0, first);
      pair(1, 1, 2);
    } else {
      out(0, hn::Mul(first, splat(1 / (kA * kA * kB * kB))));
      pair(1, kA, 2 * kA * kA * (kA * kA - kB * kB));
      pair(3, kB, 2 * kB * kB * (kB * kB - kA * kA));
    }
    out(kOut - 1, last);
  }
};

template <int kTile>
struct Input {
  static constexpr int kIn = kTile + 2;
  static constexpr int kOut = kIn;

  template <class In, class Out>
  static HWY_INLINE void apply(In in, Out out) {
    const Vec d0 = in(0), d1 = in(1), d2 = in(2), d3 = in(3);
    if constexpr (kTile == 2) {
      out(0, hn::Sub(d0, d2));
      out(1, hn::Add(d1, d2));
      out(2, hn::Sub(d2, d1));
      out(3, hn::Sub(d3, d1));
    } else {
      const Vec d4 = in(4), d5 = in(5);
      const auto pair = [&](int index, float point, float other) HWY_ATTR {
        const Vec even = scaled_add(-other * other, d2, d4);
        const Vec odd = scaled_add(-other * other, d1, d3);
        out(index, scaled_add(point, odd, even));
        out(index + 1, scaled_add(-point, odd, even));
      };
      out(0, scaled_add(kA * kA * kB * kB, d0, scaled_add(-kA * kA - kB * kB, d2, d4)));
      pair(1, kA, kB);
      pair(3, kB, kA);
      out(5, scaled_add(kA * kA * kB * kB, d1, scaled_add(-kA * kA - kB * kB, d3, d5)));
    }
  }
};

template <int kTile>
struct Output {
  static constexpr int kIn = kTile + 2;
  static constexpr int kOut = kTile;

  template <class In, class Out>
  static HWY_INLINE void apply(In in, Out out) {
    const Vec m1 = in(1), m2 = in(2);
    const Vec near_sum = hn::Add(m1, m2), near_difference = hn::Sub(m1, m2);
    if constexpr (kTile == 2) {
      out(0, hn::Add(in(0), near_sum));
      out(1, hn::Add(near_difference, in(3)));
    } else {
      const Vec m3 = in(3), m4 = in(4);
      const Vec far_sum = hn::Add(m3, m4), far_difference = hn::Sub(m3, m4);
      out(0, hn::Add(in(0), hn::Add(near_sum, far_sum)));
      out(1, scaled_add(kA, near_difference, hn::Mul(far_difference, splat(kB))));
      out(2, scaled_add(kA * kA, near_sum, hn::Mul(far_sum, splat(kB * kB))));
      out(3, scaled_add(kA * kA * kA, near_difference, scaled_add(kB * kB * kB, far_difference, in(5))));
    }
  }
};

template <int kTile>
struct TransposedOutput {
  static constexpr int kIn = kTile;
  static constexpr int kOut = kTile + 2;

  template <class In, class Out>
  static HWY_INLINE void apply(In in, Out out) {
    const Vec y0 = in(0), y1 = in(1);
    out(0, y0);
    if constexpr (kTile == 2) {
      out(1, hn::Add(y0, y1));
      out(2, hn::Sub(y0, y1));
      out(3, y1);
    } else {
      const Vec y2 = in(2), y3 = in(3);
      const auto pair = [&](int index, float point) HWY_ATTR {
        const Vec even = scaled_add(point * point, y2, y0);
        const Vec odd = scaled_add(point * point, y3, y1);
        out(index, scaled_add(point, odd, even));
        out(index + 1, scaled_add(-point, odd, even));
      };
      pair(1, kA);
      pair(3, kB);
      out(5, y3);
    }
  }
};

template <int kTile>
struct TransposedFilter {
  static constexpr int kIn = kTile + 2;
  static constexpr int kOut = 3;

  template <class In, class Out>
  static HWY_INLINE void apply(In in, Out out) {
    Vec first = kTile == 2 ? in(0) : hn::Mul(in(0), splat(1 / (kA * kA * kB * kB)));
    Vec middle = splat(0);
    Vec last = in(kIn - 1);
    const auto pair = [&](int index, float point, float divisor) HWY_ATTR {
      const Vec plus = in(index), minus = in(index + 1);
      const Vec sum = hn::Add(plus, minus);
      first = scaled_add(1 / divisor, sum, first);
      middle = scaled_add(point / divisor, hn::Sub(plus, minus), middle);
      last = scaled_add(point * point / divisor, sum, last);
    };
    if constexpr (kTile == 2) {
      pair(1, 1, 2);
    } else {
      pair(1, kA, 2 * kA * kA * (kA * kA - kB * kB));
      pair(3, kB, 2 * kB * kB * (kB * kB - kA * kA));
    }
    out(0, first);
    out(1, middle);
    out(2, last);
  }
};

/// Down the columns and then along the rows. Both sides number their elements row by row.
template <class Transform, class In, class Out>
HWY_INLINE void apply_twice(In in, Out out) {
  constexpr int kIn = Transform::kIn;
  constexpr int kOut = Transform::kOut;
  HWY_ALIGN float half[kOut][kIn][hn::MaxLanes(Floats())];
  for (int column = 0; column < kIn; ++column) {
    Transform::apply([&](int row) HWY_ATTR { return in(row * kIn + column); },
                     [&](int row, Vec value) HWY_ATTR { Whole::store(value, half[row][column]); });
  }
  for (int row = 0; row < kOut; ++row) {
    Transform::apply([&](int column) HWY_ATTR { return Whole::load(half[row][column]); },
                     [&](int column, Vec value) HWY_ATTR { out(row * kOut + column, value); });
  }
}

template <int kTile>
struct Square {
  static constexpr int kResults = kTile * kTile;

  static HWY_INLINE void filter(auto in, auto out) { apply_twice<Filter<kTile>>(in, out); }
  static HWY_INLINE void input(auto in, auto out) { apply_twice<Input<kTile>>(in, out); }
  static HWY_INLINE void output(auto in, auto out) { apply_twice<Output<kTile>>(in, out); }
};

/// The gradients of results go in as pixels do, and those of points come out as taps go in.
template <int kTile>
struct TransposedSquare {
  static HWY_INLINE void filter(auto in, auto out) { apply_twice<TransposedFilter<kTile>>(in, out); }
  static HWY_INLINE void input(auto in, auto out) { apply_twice<TransposedOutput<kTile>>(in, out); }
};

/// Toom and Cook's matrices for four results of four taps.
struct LineMatrices {
  /// The seventh is infinity. Of the sets that were searched, this one rounds nearly least, and has most
  /// zeros.
  static constexpr double kPoints[] = {0, 0.625, -0.625, 1, -1, 2.5};

  float filter[7][4]{};
  float input[7][7]{};
  float output[4][7]{};

  constexpr LineMatrices() {
    for (int point = 0; point < 7; ++point) {
      // A point's row of the input matrix is the polynomial that is zero at all other points.
      input[point][0] = 1;
      double divisor = 1;
      for (int other = 0; other < 6; ++other) {
        if (other == point) continue;
        for (int power = 6; power >= 0; --power)
          input[point][power] =
              (power > 0 ? input[point][power - 1] : 0) - kPoints[other] * input[point][power];
        if (point < 6) divisor *= kPoints[point] - kPoints[other];
      }
      // No point is magnified on its way to a result, so that its size tells its rounding.
      const double scale = point < 6 && kPoints[point] > 1 ? 16 : 1;
      double power = 1;
      for (int index = 0; index < 4 && point < 6; ++index, power *= kPoints[point]) {
        filter[point][index] = power * scale / divisor;
        output[index][point] = power / scale;
      }
    }
    filter[6][3] = output[3][6] = 1;
  }
};

/// Unrolled, so that the matrix's zeros cost nothing.
template <int kRows, int kColumns>
HWY_INLINE void apply_matrix(const float (&matrix)[kRows][kColumns], auto in, auto out) {
  Vec terms[kColumns];
  HWY_UNROLL(7)
  for (int column = 0; column < kColumns; ++column) terms[column] = in(column);
  HWY_UNROLL(7)
  for (int row = 0; row < kRows; ++row) {
    Vec sum = splat(0);
    HWY_UNROLL(7)
    for (int column = 0; column < kColumns; ++column) {
      if (matrix[row][column] != 0) sum = scaled_add(matrix[row][column], terms[column], sum);
    }
    out(row, sum);
  }
}

struct Line {
  static constexpr int kResults = 4;
  static constexpr LineMatrices kMatrices{};

  static HWY_INLINE void filter(auto in, auto out) { apply_matrix(kMatrices.filter, in, out); }
  static HWY_INLINE void input(auto in, auto out) { apply_matrix(kMatrices.input, in, out); }
  static HWY_INLINE void output(auto in, auto out) { apply_matrix(kMatrices.output, in, out); }
};

template <class Form>
HWY_FLATTEN void weights_of(const float* taps, int64_t tap_stride, int64_t count, float* out,
                            int64_t stride) {
  for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
    Form::filter([&](int tap) HWY_ATTR { return io.load(taps + tap * tap_stride + i); },
                 [&](int point, Vec value) HWY_ATTR { io.store(value, out + point * stride + i); });
  });
}

template <class Form>
HWY_FLATTEN void input_of(const float* const* pixels, int64_t channels, float* out, int64_t stride) {
  for_each_vector(channels, [&](size_t i, auto io) HWY_ATTR {
    Form::input([&](int pixel) HWY_ATTR { return io.load(pixels[pixel] + i); },
                [&](int point, Vec value) HWY_ATTR { io.store(value, out + point * stride + i); });
  });
}

/// The larger of two magnitudes. An infinity or a NaN has all bits of its exponent set, and so wins as an
/// integer.
HWY_INLINE Vec larger_magnitude(Vec magnitude, Vec value) {
  const hn::RebindToSigned<Floats> words;
  return hn::BitCast(Floats(), hn::Max(hn::BitCast(words, magnitude), hn::BitCast(words, hn::Abs(value))));
}

template <class Form>
HWY_FLATTEN bool output_of(const float* points, int64_t stride, int64_t channels, const float* gains,
                           const int64_t* offsets, const Finish& given, float* out) {
  const Finish finish = given;
  Vec largest_point = splat(0);
  HWY_ALIGN float largest_results[Form::kResults][hn::MaxLanes(Floats())];
  for (float* largest : largest_results) Whole::store(splat(0), largest);
  for_each_vector(channels, [&](size_t i, auto io) HWY_ATTR {
    const Vec bias = finish.bias ? io.load(finish.bias + i) : splat(0);
    const Vec gain = io.load(gains + i);
    Vec own_largest = splat(0);
    Form::output(
        [&](int point) HWY_ATTR {
          const Vec value = io.load(points + point * stride + i);
          own_largest = larger_magnitude(own_largest, value);
          return value;
        },
        [&](int result, Vec sum) HWY_ATTR {
          const int64_t offset = offsets[result];
          if (offset < 0) return;
          float* largest = largest_results[result];
          Whole::store(larger_magnitude(Whole::load(largest), hn::Mul(sum, gain)), largest);
          sum = hn::Add(sum, bias);
          if (finish.residual) sum = hn::Add(sum, io.load(finish.residual + offset + i));
          io.store(clamp(sum, finish.low, finish.high), out + offset + i);
        });
    // The margin also turns points to infinity whose sums may have overflowed.
    largest_point =
        larger_magnitude(largest_point, hn::Mul(hn::Mul(own_largest, splat(kMostCancellation)), gain));
  });
  if (!hn::AllTrue(Floats(), hn::IsFinite(largest_point))) return false;
  const Vec least =
      hn::Mul(hn::MaxOfLanes(Floats(), largest_point), splat(1 / (kMostCancellation * kMostCancellation)));
  for (int result = 0; result < Form::kResults; ++result) {
    if (offsets[result] >= 0 && hn::AllTrue(Floats(), hn::Lt(Whole::load(largest_results[result]), least)))
      return false;
  }
  return true;
}

}  // namespace

void find_gains(const float* filters, int64_t taps, int64_t tap_stride, int64_t count, float* gains) {
  // This keeps the gain of a filter of zeros finite.
  constexpr float kLeastTap = 1e-30F;
  for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
    Vec largest = splat(kLeastTap);
    for (int64_t tap = 0; tap < taps; ++tap)
      largest = larger_magnitude(largest, io.load(filters + tap * tap_stride + i));
    io.store(hn::Div(splat(1), largest), gains + i);
  });
}

void transform_weights(WinogradForm form, const float* taps, int64_t tap_stride, int64_t count, float* out,
                       int64_t stride) {
  std::array{weights_of<Square<2>>, weights_of<Square<4>>, weights_of<Line>}[static_cast<size_t>(form)](
      taps, tap_stride, count, out, stride);
}

void transform_input(WinogradForm form, const float* const* pixels, int64_t channels, float* out,
                     int64_t stride) {
  std::array{input_of<Square<2>>, input_of<Square<4>>, input_of<Line>}[static_cast<size_t>(form)](
      pixels, channels, out, stride);
}

bool transform_output(WinogradForm form, const float* points, int64_t stride, int64_t channels,
                      const float* gains, const int64_t* offsets, const Finish& finish, float* out) {
  return std::array{output_of<Square<2>>, output_of<Square<4>>, output_of<Line>}[static_cast<size_t>(form)](
      points, stride, channels, gains, offsets, finish, out);
}

void untransform_output(WinogradForm form, const float* const* results, int64_t channels, float* out,
                        int64_t stride) {
  (form == WinogradForm::Square2 ? input_of<TransposedSquare<2>>
                                 : input_of<TransposedSquare<4>>)(results, channels, out, stride);
}

void untransform_weights(WinogradForm form, const float* points, int64_t stride, int64_t count, float* taps,
                         int64_t tap_stride) {
  (form == WinogradForm::Square2 ? weights_of<TransposedSquare<2>>
                                 : weights_of<TransposedSquare<4>>)(points, stride, count, taps, tap_stride);
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(find_gains);
HWY_EXPORT(transform_weights);
HWY_EXPORT(transform_input);
HWY_EXPORT(transform_output);
HWY_EXPORT(untransform_output);
HWY_EXPORT(untransform_weights);

void winograd_weights(WinogradForm form, const float* taps, int64_t tap_stride, int64_t count, float* out,
                      int64_t stride) {
  HWY_DYNAMIC_DISPATCH(transform_weights)(form, taps, tap_stride, count, out, stride);
}

void winograd_gains(const float* filters, int64_t taps, int64_t tap_stride, int64_t count, float* gains) {
  HWY_DYNAMIC_DISPATCH(find_gains)(filters, taps, tap_stride, count, gains);
}

void winograd_input(WinogradForm form, const float* const* pixels, int64_t channels, float* out,
                    int64_t stride) {
  HWY_DYNAMIC_DISPATCH(transform_input)(form, pixels, channels, out, stride);
}

bool winograd_output(WinogradForm form, const float* points, int64_t stride, int64_t channels,
                     const float* gains, const int64_t* offsets, const Finish& finish, float* out) {
  return HWY_DYNAMIC_DISPATCH(transform_output)(form, points, stride, channels, gains, offsets, finish, out);
}

void winograd_output_gradient(WinogradForm form, const float* const* results, int64_t channels, float* out,
                              int64_t stride) {
  HWY_DYNAMIC_DISPATCH(untransform_output)(form, results, channels, out, stride);
}

void winograd_weights_gradient(WinogradForm form, const float* points, int64_t stride, int64_t count,
                               float* taps, int64_t tap_stride) {
  HWY_DYNAMIC_DISPATCH(untransform_weights)(form, points, stride, count, taps, tap_stride);
}

}  // namespace skewline::cpu
#endif
