#include "ops/shapes/fourier.h"

#include <bit>
#include <complex>
#include <numbers>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "base/fail.h"

namespace skewline::cpu {
namespace {

using Complex = std::complex<double>;

/// The library's product checks for infinities, which takes most of its time.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

Complex turn(size_t numerator, size_t denominator) {
  return std::polar(
      1.0, -2 * std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator));
}

/// The forward transform of one length, in float64. Bluestein's algorithm makes a length that is no power of
/// two into a convolution of one that is.
class Fourier {
 public:
  explicit Fourier(size_t length)
      : length_(length), padded_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length - 1)) {
    for (size_t k = 0; k < padded_ / 2; ++k) twiddles_.push_back(turn(k, padded_));
    if (padded_ == length) return;
    filter_.resize(padded_);
    for (size_t k = 0; k < length; ++k) {
      chirp_.push_back(turn(k * k % (2 * length), 2 * length));
      filter_[k] = filter_[(padded_ - k) % padded_] = std::conj(chirp_[k]) / static_cast<double>(padded_);
    }
    butterflies(filter_);
  }

  /// The number of elements that `transform` works in. Those past the length must be 0.
  size_t room() const { return padded_; }

  void transform(std::span<Complex> data) const {
    for (size_t k = 0; k < chirp_.size(); ++k) data[k] = times(data[k], chirp_[k]);
    butterflies(data);
    if (padded_ == length_) return;
    // The inverse transform is the forward one between two conjugations.
    for (size_t k = 0; k < padded_; ++k) data[k] = std::conj(times(data[k], filter_[k]));
    butterflies(data);
    for (size_t k = 0; k < length_; ++k) data[k] = times(std::conj(data[k]), chirp_[k]);
  }

 private:
  void butterflies(std::span<Complex> data) const {
    for (size_t index = 1, reversed = 0; index < padded_; ++index) {
      size_t bit = padded_ / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed |= bit;
      if (index < reversed) std::swap(data[index], data[reversed]);
    }
    for (size_t half = 1, step = padded_ / 2; half < padded_; half *= 2, step /= 2) {
      for (size_t start = 0; start < padded_; start += 2 * half) {
        for (size_t k = 0; k < half; ++k) {
          const Complex odd = times(data[start + half + k], twiddles_[k * step]);
          data[start + half + k] = data[start + k] - odd;
          data[start + k] += odd;
        }
      }
    }
  }

  size_t length_;
  size_t padded_;
  std::vector<Complex> twiddles_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

/// Where the transforms lie in a tensor, in points, each of which is one number or two.
struct Layout {
  Slot slot;
  int64_t parts;
  int64_t points;
  int64_t point_stride;
  int64_t inner_stride;
  int64_t outer_stride;

  int64_t offset(int64_t outer, int64_t inner, int64_t point) const {
    return (outer * outer_stride + inner * inner_stride + point * point_stride) * parts;
  }
};

/// Transforms of one length, numbered by an outer and an inner index.
struct Transforms {
  DType dtype;
  int64_t length;
  int64_t outer_count;
  int64_t inner_count;
  Layout from;
  Layout to;
  Slot window = kNoSlot;
  bool is_inverse = false;
  Fourier fourier{static_cast<size_t>(length)};

  template <class T>
  void load(const Frame& frame, int64_t outer, int64_t inner, std::span<Complex> data) const {
    // A real result is made from one side of its spectrum, whose mirror image is the other.
    const bool mirrors = to.parts == 1;
    const T* source = frame.read<T>(from.slot);
    const T* weights = frame.read<T>(window);
    std::ranges::fill(data, 0);
    for (int64_t point = 0; point < std::min(from.points, mirrors ? length / 2 + 1 : length); ++point) {
      const T* parts = source + from.offset(outer, inner, point);
      data[point] = Complex(parts[0], from.parts == 1 ? 0 : is_inverse ? -parts[1] : parts[1]);
      if (weights) data[point] *= weights[point];
      if (mirrors && point > 0) data[length - point] = std::conj(data[point]);
    }
  }

  template <class T>
  void store(const Frame& frame, int64_t outer, int64_t inner, std::span<const Complex> data) const {
    for (int64_t point = 0; point < to.points; ++point) {
      const Complex value = is_inverse ? std::conj(data[point]) / static_cast<double>(length) : data[point];
      T* parts = frame.write<T>(to.slot) + to.offset(outer, inner, point);
      parts[0] = static_cast<T>(value.real());
      // The first bin of a real signal, and the middle one, are real. Rounding must not flip their phase.
      const bool is_real = from.parts == 1 && 2 * point % length == 0;
      if (to.parts == 2) parts[1] = is_real ? 0 : static_cast<T>(value.imag());
    }
  }

  void operator()(const Frame& frame) const {
    frame.pool().run_ranges(outer_count * inner_count, rows_per_task(8 * length),
                            [&](int64_t begin, int64_t end, int) {
                              std::vector<Complex> data(fourier.room());
                              visit_among<float, double>(dtype, [&]<class T>(T) {
                                for (int64_t index = begin; index < end; ++index) {
                                  load<T>(frame, index / inner_count, index % inner_count, data);
                                  fourier.transform(data);
                                  store<T>(frame, index / inner_count, index % inner_count, data);
                                }
                              });
                            });
  }
};

int64_t length_of(const Node& node, const Shapes& shapes) {
  const int64_t length = transform_length(shapes.view(node)).value();
  if (length < 1) fail("it cannot transform a signal of {} points", length);
  // Bluestein's tables are the longest.
  shapes.note_table(6 * length * sizeof(Complex));
  return length;
}

Thunk plan_dft(const Node& node, const Shapes& shapes) {
  const int64_t axis = dft_axis(shapes.view(node)).value();
  const Sizes result = shapes.sizes(node.output());
  const int64_t inner = volume(result, axis + 1, result.size() - 1);
  const auto layout_of = [&](const Value* value) {
    const Sizes sizes = shapes.sizes(value);
    return Layout{shapes.slot(value), sizes.back(), sizes[axis], inner, 1, sizes[axis] * inner};
  };
  return Transforms{.dtype = node.output()->dtype,
                    .length = length_of(node, shapes),
                    .outer_count = volume(result, 0, axis),
                    .inner_count = inner,
                    .from = layout_of(node.input(0)),
                    .to = layout_of(node.output()),
                    .is_inverse = node.attributes.integer("inverse", 0) != 0};
}

Thunk plan_stft(const Node& node, const Shapes& shapes) {
  const Sizes signal = shapes.sizes(node.input(0));
  const Sizes result = shapes.sizes(node.output());
  const int64_t length = length_of(node, shapes);
  const int64_t step = shapes.facts(node.input(1)).integers().value().front();
  return Transforms{.dtype = node.output()->dtype,
                    .length = length,
                    .outer_count = result[0],
                    .inner_count = result[1],
                    .from = {shapes.slot(node.input(0)), volume(signal, 2), length, 1, step, signal[1]},
                    .to = {shapes.slot(node.output()), 2, result[2], 1, result[2], result[1] * result[2]},
                    .window = shapes.slot(node.input(2))};
}

}  // namespace

std::vector<KernelInfo> fourier_kernels() {
  return {{{"DFT"}, has_wide_float_data, load_nothing<plan_dft>},
          {{"STFT"}, has_wide_float_data, load_nothing<plan_stft>}};
}

}  // namespace skewline::cpu
