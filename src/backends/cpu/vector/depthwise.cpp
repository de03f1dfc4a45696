#include "backends/cpu/vector/depthwise.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/vector/gemm.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

using Rotation = decltype(hn::IndicesFromVec(Floats(), hn::Zero(hn::RebindToSigned<Floats>())));

/// Each lane takes the next one's sum, and the last of a group the first's.
HWY_INLINE Rotation rotation_within(int64_t group) {
  const hn::RebindToSigned<Floats> words;
  const auto within = hn::Set(words, static_cast<int32_t>(group - 1));
  return hn::IndicesFromVec(
      Floats(), hn::Or(hn::AndNot(within, hn::Iota(words, 0)), hn::And(within, hn::Iota(words, 1))));
}

#define SKEWLINE_EACH_PIXEL HWY_UNROLL(7) for (int index = 0; index < kPixels; ++index)

/// The results of neighbouring pixels in one vector of channels, which share each load of a weight.
/// `add_round(sums, weights)` adds the terms of one round.
template <int kPixels, bool kHasGroups, class Io, class AddRound>
HWY_INLINE void convolve_tile(const DepthwiseRun& run, int64_t pixel, int64_t channel, const float* weights,
                              Io io, AddRound add_round) {
  const Finish& finish = run.finish;
  const int64_t channels = run.filters.channels;
  Vec sums[kPixels];
  const Vec bias = finish.bias ? io.load(finish.bias + channel) : splat(0);
  SKEWLINE_EACH_PIXEL sums[index] = bias;
  if constexpr (kHasGroups) {
    const Rotation rotation = rotation_within(run.filters.group);
    for (int64_t round = 0; round < run.filters.group; ++round, weights += run.filters.taps * lanes()) {
      add_round(sums, weights);
      SKEWLINE_EACH_PIXEL sums[index] = hn::TableLookupLanes(sums[index], rotation);
    }
  } else {
    add_round(sums, weights);
  }
  if (finish.residual) {
    const float* residual = finish.residual + pixel * channels + channel;
    SKEWLINE_EACH_PIXEL sums[index] = hn::Add(sums[index], io.load(residual)), advance(residual, channels);
  }
  float* out = run.out + pixel * channels + channel;
  SKEWLINE_EACH_PIXEL io.store(clamp(sums[index], finish.low, finish.high), out), advance(out, channels);
}

/// Calls visit(first channel, weights) for each vector. The channels must fill one.
template <class Visit>
HWY_INLINE void for_each_channel_vector(const DepthwiseRun& run, Visit visit) {
  const auto [channels, group, taps] = run.filters;
  const auto vector = static_cast<int64_t>(lanes());
  for (int64_t next = 0; next < channels; next += vector)
    visit(std::min(next, channels - vector), run.weights + next * group * taps);
}

template <int kPixels, bool kHasGroups>
HWY_INLINE void convolve_pixels(const DepthwiseRun& run, int64_t pixel) {
  const int64_t step = run.stride * run.filters.channels;
  const auto convolve = [&](int64_t channel, const float* weights, auto io) HWY_ATTR {
    convolve_tile<kPixels, kHasGroups>(
        run, pixel, channel, weights, io, [&](Vec* sums, const float* round) HWY_ATTR {
          for (const DepthwiseTap& tap : run.taps) {
            const Vec weight = Whole::load(round + tap.index * lanes());
            const float* input = tap.input + pixel * step + channel;
            SKEWLINE_EACH_PIXEL sums[index] = hn::MulAdd(io.load(input + index * step), weight, sums[index]);
          }
        });
  };
  if (const auto channels = static_cast<size_t>(run.filters.channels); channels < lanes())
    return convolve(0, run.weights, Tail{channels});
  for_each_channel_vector(
      run, [&](int64_t channel, const float* weights) HWY_ATTR { convolve(channel, weights, Whole()); });
}

template <bool kHasGroups>
HWY_NOINLINE HWY_FLATTEN void convolve_run(const DepthwiseRun& arguments) {
  const DepthwiseRun run = arguments;
  int64_t pixel = 0;
  for (; pixel + 6 <= run.pixels; pixel += 6) convolve_pixels<6, kHasGroups>(run, pixel);
  for (; pixel + 4 <= run.pixels; pixel += 4) convolve_pixels<4, kHasGroups>(run, pixel);
  for (; pixel + 2 <= run.pixels; pixel += 2) convolve_pixels<2, kHasGroups>(run, pixel);
  if (pixel < run.pixels) convolve_pixels<1, kHasGroups>(run, pixel);
}

/// Each pixel is loaded once for all the results that read it. The last tile overlaps the one before, so that
/// it is whole.
template <int kWidth, int kStride, bool kHasGroups>
HWY_NOINLINE HWY_FLATTEN void slide(const DepthwiseRun& arguments, const DepthwiseSlide& row) {
  constexpr int kPixels = kSlidingPixels;
  constexpr int kSpan = (kPixels - 1) * kStride + kWidth;
  const DepthwiseRun run = arguments;
  const int64_t channels = run.filters.channels;
  for (int64_t next = 0; next < run.pixels; next += kPixels) {
    const int64_t pixel = std::min(next, run.pixels - kPixels);
    const int64_t left = pixel * kStride - row.pad_before;
    const int64_t inside = row.inputs - left;
    for_each_channel_vector(run, [&](int64_t channel, const float* packed) HWY_ATTR {
      convolve_tile<kPixels, kHasGroups>(
          run, pixel, channel, packed, Whole(), [&](Vec* sums, const float* round) HWY_ATTR {
            for (const DepthwiseTap& first : run.taps) {
              Vec weights[kWidth];
              HWY_UNROLL(7)
              for (int tap = 0; tap < kWidth; ++tap)
                weights[tap] = Whole::load(round + (first.index + tap) * lanes());
              const float* input = first.input + left * channels + channel;
              HWY_UNROLL(19)
              for (int x = 0; x < kSpan; ++x, advance(input, channels)) {
                // Padding is narrower than half the window, so only the ends of a tile can lie in it.
                if ((x < kWidth / 2 && x + left < 0) || (x >= kSpan - kWidth / 2 && x >= inside)) continue;
                const Vec value = Whole::load(input);
                SKEWLINE_EACH_PIXEL {
                  if (const int tap = x - index * kStride; tap >= 0 && tap < kWidth)
                    sums[index] = hn::MulAdd(value, weights[tap], sums[index]);
                }
              }
            }
          });
    });
  }
}

#undef SKEWLINE_EACH_PIXEL

template <bool kHasGroups>
constexpr std::array kSlides{slide<3, 1, kHasGroups>, slide<3, 2, kHasGroups>, slide<5, 1, kHasGroups>,
                             slide<5, 2, kHasGroups>, slide<7, 1, kHasGroups>, slide<7, 2, kHasGroups>};

}  // namespace

void slide_along_row(const DepthwiseRun& run, const DepthwiseSlide& row) {
  (run.filters.group > 1 ? kSlides<true> : kSlides<false>)[row.width - 3 + run.stride - 1](run, row);
}

void convolve_depthwise(const DepthwiseRun& run) {
  (run.filters.group > 1 ? convolve_run<true> : convolve_run<false>)(run);
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(convolve_depthwise);
HWY_EXPORT(slide_along_row);

int64_t DepthwiseFilters::floats() const { return round_up(channels, panel_width() / 2) * group * taps; }

void DepthwiseFilters::pack(const std::byte* plain, float* packed) const {
  const int64_t vector = panel_width() / 2;
  std::fill_n(packed, floats(), 0.0F);
  for (int64_t next = 0; next < channels; next += vector) {
    const int64_t first = std::max<int64_t>(std::min(next, channels - vector), 0);
    for (int64_t round = 0; round < group; ++round, packed += taps * vector) {
      for (int64_t lane = 0; lane < std::min(vector, channels); ++lane) {
        // A lane multiplies its own input, and its sum ends as many lanes further on as there were rounds
        // before.
        const int64_t input = lane % group;
        const int64_t output = first + lane - input + (input + round) % group;
        for (int64_t tap = 0; tap < taps; ++tap)
          std::memcpy(packed + tap * vector + lane,
                      plain + ((output * group + input) * taps + tap) * sizeof(float), sizeof(float));
      }
    }
  }
}

void depthwise(const DepthwiseRun& run) { HWY_DYNAMIC_DISPATCH(convolve_depthwise)(run); }

bool can_slide(const DepthwiseSlide& slide, int64_t stride, int64_t pixels, int64_t channels) {
  const int64_t pad_after = (pixels - 1) * stride + slide.width - slide.pad_before - slide.inputs;
  return (slide.width == 3 || slide.width == 5 || slide.width == 7) && stride <= 2 &&
         pixels >= kSlidingPixels && 2 * channels >= panel_width() &&
         std::max(slide.pad_before, pad_after) <= slide.width / 2;
}

void slide_depthwise(const DepthwiseRun& run, const DepthwiseSlide& slide) {
  HWY_DYNAMIC_DISPATCH(slide_along_row)(run, slide);
}

}  // namespace skewline::cpu
#endif
