// The vector loops beside plain arithmetic in double. It needs no library, so that it can be built for Arm
// and run in an emulator.

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "backends/cpu/blocked/block_tiles.h"
#include "backends/cpu/vector/depthwise.h"
#include "backends/cpu/vector/gemm.h"
#include "backends/cpu/vector/integer/integer_tiles.h"
#include "backends/cpu/vector/map.h"
#include "backends/cpu/vector/rows.h"
#include "backends/cpu/vector/winograd.h"

namespace skewline::cpu {
namespace {

using Floats = std::vector<float>;

class Checks {
 public:
  int run() {
    for (const int64_t rows : {1, 5, 12, 29}) {
      for (const int64_t columns : {1, 7, 8, 45}) {
        for (const int64_t depth : {1, 6, 1101}) product(rows, columns, depth);
      }
    }
    for (const int64_t taps : {2, 3, 5, 7}) {
      for (const int64_t stride : {1, 2}) depthwise_row(taps, stride, taps == 2 ? 19 : 32);
    }
    maps();
    for (const size_t count : {1, 7, 67}) row_loops(count);
    winograd(WinogradForm::Square2, 2, 3, 2);
    winograd(WinogradForm::Square4, 4, 3, 2);
    winograd(WinogradForm::Line4, 4, 4, 1);
    for (const IntegerMicrokernel* kernel : integer_microkernels()) {
      if (!kernel->adds_pairs()) integer_product(*kernel);
    }
    for (const int64_t bits : {4, 8}) {
      for (const int64_t rows : {1, 7}) block_product(bits, rows);
    }
    std::printf("%d of %d values are wrong\n", wrong_, checked_);
    return wrong_ > 0 ? 1 : 0;
  }

 private:
  Floats draw(int64_t count) {
    Floats values(count);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random_);
    return values;
  }

  void expect(const char* what, double got, double want, double tolerance = 1e-4) {
    ++checked_;
    if (got == want || (std::isnan(got) && std::isnan(want)) || std::abs(got - want) <= tolerance) return;
    if (++wrong_ <= 20) std::printf("%s: %g instead of %g\n", what, got, want);
  }

  void product(int64_t rows, int64_t columns, int64_t depth) {
    const Floats a = draw(rows * depth), b = draw(depth * columns), bias = draw(columns);
    const Floats residual = draw(rows * columns);
    const bool is_transposed = rows % 2 == 0;
    const MatrixView view{reinterpret_cast<const std::byte*>(b.data()), depth, columns,
                          is_transposed ? 1 : columns, is_transposed ? depth : 1};
    pack_panels(view, aligned_.data());
    Floats c(rows * columns);
    gemm({a.data(), depth, aligned_.data(), c.data(), columns, rows, columns, depth,
          Finish{bias.data(), residual.data(), -9, 7}});
    for (int64_t at = 0; at < rows * columns; ++at) {
      double sum = double{bias[at % columns]} + residual[at];
      for (int64_t k = 0; k < depth; ++k)
        sum +=
            double{a[at / columns * depth + k]} * b[k * view.row_stride + at % columns * view.column_stride];
      expect("product", c[at], std::clamp(sum, -9.0, 7.0));
    }
  }

  void depthwise_row(int64_t count, int64_t stride, int64_t channels) {
    constexpr int64_t kPixels = 17;
    const Floats image = draw((kPixels * stride + count) * channels), weights = draw(count * channels);
    std::vector<DepthwiseRun::Tap> taps;
    for (int64_t tap = 0; tap < count; ++tap)
      taps.push_back({&image[tap * channels], &weights[tap * channels]});
    Floats out(kPixels * channels);
    depthwise({taps.data(), count, kPixels, channels, stride * channels, out.data(), {.low = -0.5F}, count});
    for (int64_t at = 0; at < kPixels * channels; ++at) {
      double sum = 0;
      for (const DepthwiseRun::Tap& tap : taps)
        sum +=
            double{tap.input[at / channels * stride * channels + at % channels]} * tap.weights[at % channels];
      expect("depthwise", out[at], std::max(sum, -0.5));
    }
  }

  void maps() {
    using Exact = double (*)(double);
    const std::pair<const char*, Exact> exact_forms[]{
        {"Exp", [](double x) { return std::exp(x); }},
        {"Erf", [](double x) { return std::erf(x); }},
        {"Tanh", [](double x) { return std::tanh(x); }},
        {"Sin", [](double x) { return std::sin(x); }},
        {"Log", [](double x) { return std::log(x); }},
        {"Softplus", [](double x) { return std::log1p(std::exp(x)); }},
        {"Relu", [](double x) { return x < 0 ? 0 : x; }},
        {"Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
    };
    Floats x = draw(203);
    for (float& value : x) value *= 12;
    x.insert(x.end(), {NAN, INFINITY, -INFINITY, 0, 2.5F});
    Floats y(x.size());
    for (const auto& [name, exact] : exact_forms) {
      find_vector_map(name)({{Stream{x.data()}}, y.data(), x.size(), {}});
      for (size_t at = 0; at < x.size(); ++at) {
        const double want = exact(x[at]);
        expect(name, y[at], want, std::isfinite(want) ? 1e-6 * (std::abs(want) + 0.1) : 0);
      }
    }
  }

  void row_loops(size_t count) {
    Floats x = draw(static_cast<int64_t>(count)), y(count);
    expect("sum", reduce_row(Combine::Sum, x.data(), count), std::reduce(x.begin(), x.end(), 0.0));
    expect("least", reduce_row(Combine::Min, x.data(), count), std::ranges::min(x), 0);
    softmax_row(x.data(), count, y.data());
    double total = 0;
    for (const float value : x) total += std::exp(double{value});
    for (size_t at = 0; at < count; ++at) expect("softmax", y[at], std::exp(double{x[at]}) / total, 1e-6);
    x[count / 2] = NAN;
    expect("largest", reduce_row(Combine::Max, x.data(), count), NAN);
  }

  /// Each channel has a filter of its own, so the products between the transforms are of single numbers.
  void winograd(WinogradForm form, int64_t tile, int64_t kernel, int axes) {
    constexpr int64_t kChannels = 32;
    const int64_t side = tile + kernel - 1;
    const auto area = [&](int64_t length) { return axes == 2 ? length * length : length; };
    const Floats patch = draw(area(side) * kChannels), filters = draw(area(kernel) * kChannels);
    Floats weights(patch.size()), points(patch.size()), gains(kChannels), out(area(tile) * kChannels);
    std::vector<const float*> pixels;
    for (int64_t pixel = 0; pixel < area(side); ++pixel) pixels.push_back(&patch[pixel * kChannels]);
    std::vector<int64_t> offsets;
    for (int64_t pixel = 0; pixel < area(tile); ++pixel) offsets.push_back(pixel * kChannels);
    winograd_weights(form, filters.data(), kChannels, kChannels, weights.data(), kChannels);
    winograd_gains(filters.data(), area(kernel), kChannels, kChannels, gains.data());
    winograd_input(form, pixels.data(), kChannels, points.data(), kChannels);
    std::ranges::transform(points, weights, points.begin(), std::multiplies());
    const bool is_trusted = winograd_output(form, points.data(), kChannels, kChannels, gains.data(),
                                            offsets.data(), {}, out.data());
    expect("trust in Winograd", is_trusted ? 1 : 0, 1);
    for (int64_t at = 0; at < std::ssize(out); ++at) {
      const int64_t pixel = at / kChannels;
      double sum = 0;
      for (int64_t tap = 0; tap < area(kernel); ++tap) {
        const int64_t source = (pixel / tile + tap / kernel) * side + pixel % tile + tap % kernel;
        sum += double{pixels[source][at % kChannels]} * filters[tap * kChannels + at % kChannels];
      }
      expect("Winograd", out[at], sum);
    }
  }

  /// The codes and the weights take their whole ranges.
  void integer_product(const IntegerMicrokernel& kernel) {
    constexpr int64_t kRows = 9;
    constexpr int64_t kQuads = 37;
    const int64_t columns = kernel.panel_columns();
    std::vector<uint8_t> codes(kRows * kQuads * 4);
    auto* panel = reinterpret_cast<int8_t*>(aligned_.data());
    for (uint8_t& code : codes) code = static_cast<uint8_t>(random_());
    std::generate_n(panel, kQuads * 4 * columns, [&] { return static_cast<int8_t>(random_()); });
    std::vector<const uint8_t*> rows;
    for (int64_t row = 0; row < kRows; ++row) rows.push_back(&codes[row * kQuads * 4]);
    std::vector<int32_t> initial(kStripColumns, -5), sums(kRows * kStripColumns);
    const int64_t start = 0;
    kernel.multiply({.rows = rows,
                     .segments = {&start, 1},
                     .quads = kQuads,
                     .panel = panel,
                     .vectors = kernel.panel_vectors,
                     .initial = initial.data(),
                     .sums = sums.data()});
    for (int64_t at = 0; at < kRows * columns; ++at) {
      int64_t sum = -5;
      for (int64_t k = 0; k < 4 * kQuads; ++k)
        sum += rows[at / columns][k] * panel[(k / 4 * columns + at % columns) * 4 + k % 4];
      expect("integer product", sums[at / columns * kStripColumns + at % columns], static_cast<double>(sum),
             0);
    }
  }

  void block_product(int64_t bits, int64_t rows) {
    const BlockFormat format{bits, 32, 96, 3, BlockFormat::Zeros::None};
    const int64_t columns = panel_width();
    auto* codes = reinterpret_cast<uint32_t*>(aligned_.data());
    std::generate_n(codes, format.words() * columns, std::ref(random_));
    float* scales = aligned_.data() + format.words() * columns;
    for (int64_t at = 0; at < format.blocks * columns; ++at) scales[at] = draw(1)[0] / format.middle();
    const Floats a = draw(rows * format.depth);
    std::vector<std::byte> quantized(rows * format.row_bytes());
    for (int64_t row = 0; row < rows; ++row)
      quantize_activations(format, &a[row * format.depth], &quantized[row * format.row_bytes()]);
    Floats exact(rows * columns), rounded(rows * columns);
    const BlockPanel panel{codes, scales, nullptr};
    const auto* floats = reinterpret_cast<const std::byte*>(a.data());
    multiply_float_rows({format, panel, floats, rows, columns, exact.data(), columns, {}, nullptr});
    multiply_quantized_rows({format,
                             panel,
                             quantized.data(),
                             rows,
                             columns,
                             rounded.data(),
                             columns,
                             {},
                             rows > 1 ? codes + aligned_.size() / 2 : nullptr});
    for (int64_t at = 0; at < rows * columns; ++at) {
      double sum = 0;
      for (int64_t k = 0; k < format.depth; ++k) {
        const uint32_t code =
            codes[k * bits / 32 * columns + at % columns] >> k * bits % 32 & ((1U << bits) - 1);
        sum += (code - double{format.middle()}) * scales[k / format.block * columns + at % columns] *
               a[at / columns * format.depth + k];
      }
      expect("block product", exact[at], sum);
      expect("block product of rounded rows", rounded[at], sum, 0.04);
    }
  }

  alignas(kMaxVectorBytes) std::array<float, 1 << 17> aligned_{};
  std::mt19937 random_{7};
  int checked_ = 0;
  int wrong_ = 0;
};

}  // namespace
}  // namespace skewline::cpu

int main() { return skewline::cpu::Checks().run(); }
