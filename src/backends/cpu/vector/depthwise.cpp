#include "backends/cpu/vector/depthwise.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

// Pixels that are computed together share each load of a weight.
template <int kPixels>
HWY_INLINE void convolve_pixels(const DepthwiseRun& run, int64_t pixel) {
  const Finish finish = run.finish;
  const int64_t step = run.input_step;
  for_each_vector(run.channels, [&](size_t channel, auto io) HWY_ATTR {
    Vec s0 = finish.bias ? io.load(finish.bias + channel) : splat(0);
    Vec s1 = s0, s2 = s0, s3 = s0, s4 = s0, s5 = s0;
    for (int64_t index = 0; index < run.tap_count; ++index) {
      const Vec weight = io.load(run.taps[index].weights + channel);
      const float* input = run.taps[index].input + pixel * step + channel;
      s0 = hn::MulAdd(io.load(input), weight, s0);
      if constexpr (kPixels > 1) s1 = hn::MulAdd(io.load(input + step), weight, s1);
      if constexpr (kPixels > 2) s2 = hn::MulAdd(io.load(input + 2 * step), weight, s2);
      if constexpr (kPixels > 3) s3 = hn::MulAdd(io.load(input + 3 * step), weight, s3);
      if constexpr (kPixels > 4) s4 = hn::MulAdd(io.load(input + 4 * step), weight, s4);
      if constexpr (kPixels > 5) s5 = hn::MulAdd(io.load(input + 5 * step), weight, s5);
    }
    const auto store = [&](Vec sum, int index) HWY_ATTR {
      const int64_t offset = (pixel + index) * run.channels + static_cast<int64_t>(channel);
      if (finish.residual) sum = hn::Add(sum, io.load(finish.residual + offset));
      io.store(clamp(sum, finish.low, finish.high), run.out + offset);
    };
    store(s0, 0);
    if constexpr (kPixels > 1) store(s1, 1);
    if constexpr (kPixels > 2) store(s2, 2);
    if constexpr (kPixels > 3) store(s3, 3);
    if constexpr (kPixels > 4) store(s4, 4);
    if constexpr (kPixels > 5) store(s5, 5);
  });
}

}  // namespace

/// Each pixel is loaded once for all the results that read it.
template <int kStride>
HWY_INLINE void convolve_3x3(const DepthwiseRun& run, int64_t pixels) {
  const int64_t channels = run.channels;
  const Finish finish = run.finish;
  const DepthwiseRun::Tap* taps = run.taps;
  for (int64_t pixel = 0; pixel < pixels; pixel += 6) {
    for (int64_t channel = 0; channel < channels; channel += static_cast<int64_t>(lanes())) {
      Vec s0 = finish.bias ? Whole::load(finish.bias + channel) : splat(0);
      Vec s1 = s0, s2 = s0, s3 = s0, s4 = s0, s5 = s0;
      for (int64_t row = 0; row < run.tap_count; row += 3) {
        const float* weights = taps[row].weights + channel;
        const Vec w0 = Whole::load(weights), w1 = Whole::load(weights + channels),
                  w2 = Whole::load(weights + 2 * channels);
        const float* input = taps[row].input + pixel * run.input_step + channel;
        const auto next = [&]() HWY_ATTR { return Whole::load(std::exchange(input, input + channels)); };
        Vec a = next(), b = next();
        const auto add = [&](Vec& sum, bool is_last) HWY_ATTR {
          const Vec c = next();
          sum = hn::MulAdd(c, w2, hn::MulAdd(b, w1, hn::MulAdd(a, w0, sum)));
          a = kStride == 1 ? b : c;
          if (!is_last) b = kStride == 1 ? c : next();
        };
        add(s0, false), add(s1, false), add(s2, false), add(s3, false), add(s4, false), add(s5, true);
      }
      int64_t offset = pixel * channels + channel;
      const auto store = [&](Vec sum) HWY_ATTR {
        Whole::store(clamp(sum, finish.low, finish.high), run.out + std::exchange(offset, offset + channels));
      };
      store(s0), store(s1), store(s2), store(s3), store(s4), store(s5);
    }
  }
}

HWY_FLATTEN void convolve_depthwise(const DepthwiseRun& arguments) {
  const DepthwiseRun run = arguments;
  int64_t pixel = 0;
  if (run.has_rows_of_three && run.channels % lanes() == 0 && !run.finish.residual &&
      run.input_step <= 2 * run.channels) {
    pixel = run.pixels / 6 * 6;
    run.input_step == run.channels ? convolve_3x3<1>(run, pixel) : convolve_3x3<2>(run, pixel);
  }
  for (; pixel + 6 <= run.pixels; pixel += 6) convolve_pixels<6>(run, pixel);
  for (; pixel + 4 <= run.pixels; pixel += 4) convolve_pixels<4>(run, pixel);
  for (; pixel + 2 <= run.pixels; pixel += 2) convolve_pixels<2>(run, pixel);
  if (pixel < run.pixels) convolve_pixels<1>(run, pixel);
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(convolve_depthwise);

void depthwise(const DepthwiseRun& run) { HWY_DYNAMIC_DISPATCH(convolve_depthwise)(run); }

}  // namespace skewline::cpu
#endif
