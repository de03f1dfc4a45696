#include "backends/cpu/vector/depthwise.h"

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

/// Each pixel is loaded once for all the results that read it. Returns how many pixels it has done.
template <int kWidth, int kStride>
HWY_NOINLINE HWY_FLATTEN int64_t slide(const DepthwiseRun& arguments) {
  constexpr int kPixels = 6;
  const DepthwiseRun run = arguments;
  const int64_t channels = run.channels;
  int64_t pixel = 0;
  for (; pixel + kPixels <= run.pixels; pixel += kPixels) {
    for (int64_t channel = 0; channel < channels; channel += static_cast<int64_t>(lanes())) {
      Vec sums[kPixels];
      const Vec bias = run.finish.bias ? Whole::load(run.finish.bias + channel) : splat(0);
      HWY_UNROLL(6) for (int index = 0; index < kPixels; ++index) sums[index] = bias;
      for (int64_t row = 0; row < run.tap_count; row += kWidth) {
        Vec weights[kWidth];
        HWY_UNROLL(7)
        for (int tap = 0; tap < kWidth; ++tap)
          weights[tap] = Whole::load(run.taps[row].weights + channel + tap * channels);
        const float* input = run.taps[row].input + pixel * run.input_step + channel;
        HWY_UNROLL(17)
        for (int x = 0; x < (kPixels - 1) * kStride + kWidth; ++x, input += channels) {
          const Vec value = Whole::load(input);
          HWY_UNROLL(6)
          for (int index = 0; index < kPixels; ++index) {
            if (const int tap = x - index * kStride; tap >= 0 && tap < kWidth)
              sums[index] = hn::MulAdd(value, weights[tap], sums[index]);
          }
        }
      }
      float* out = run.out + pixel * channels + channel;
      HWY_UNROLL(6)
      for (int index = 0; index < kPixels; ++index)
        Whole::store(clamp(sums[index], run.finish.low, run.finish.high), out + index * channels);
    }
  }
  return pixel;
}

template <int kWidth>
HWY_INLINE int64_t slide_by_step(const DepthwiseRun& run) {
  if (run.input_step == run.channels) return slide<kWidth, 1>(run);
  return run.input_step == 2 * run.channels ? slide<kWidth, 2>(run) : 0;
}

}  // namespace

HWY_FLATTEN void convolve_depthwise(const DepthwiseRun& arguments) {
  const DepthwiseRun run = arguments;
  int64_t pixel = 0;
  if (run.pixels >= 6 && run.channels % lanes() == 0 && !run.finish.residual) {
    if (run.row_taps == 3) pixel = slide_by_step<3>(arguments);
    if (run.row_taps == 5) pixel = slide_by_step<5>(arguments);
    if (run.row_taps == 7) pixel = slide_by_step<7>(arguments);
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
