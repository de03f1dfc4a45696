#include "quantize/weights/run_rounding.h"

#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantize/weights/run_rounding.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::quantizer::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using cpu::HWY_NAMESPACE::clamp;
using cpu::HWY_NAMESPACE::Floats;
using cpu::HWY_NAMESPACE::lanes;
using cpu::HWY_NAMESPACE::splat;
using cpu::HWY_NAMESPACE::Vec;
using cpu::HWY_NAMESPACE::Whole;

constexpr int64_t kMostPositions = 32;
constexpr size_t kMostLanes = hn::MaxLanes(Floats());
constexpr float kLeastScale = 1e-30F;
/// By how many steps of the grid each end of a range is moved inwards.
constexpr std::array kInsets{-0.35F, 0.0F, 0.35F, 0.7F, 1.1F, 1.6F};

/// One vector of channels, rounded to one grid.
struct Attempt {
  float scale[kMostLanes];
  float inverse[kMostLanes];
  float zero[kMostLanes];
  float loss[kMostLanes];
  float codes[kMostPositions][kMostLanes];
  float errors[kMostPositions][kMostLanes];

  HWY_INLINE void start(Vec new_scale, Vec new_zero) {
    Whole::store(new_scale, scale);
    Whole::store(hn::Div(splat(1), new_scale), inverse);
    Whole::store(new_zero, zero);
    Whole::store(splat(0), loss);
  }

  HWY_INLINE void round(const RunRounding& run, int64_t position, Vec target, Vec weight) {
    const Vec steps = hn::Round(hn::Mul(target, Whole::load(inverse)));
    const Vec code = clamp(hn::Add(steps, Whole::load(zero)), run.least_code, run.most_code);
    const Vec value = hn::Mul(hn::Sub(code, Whole::load(zero)), Whole::load(scale));
    const Vec miss = hn::Sub(target, value);
    Whole::store(code, codes[position]);
    Whole::store(hn::Sub(weight, value), errors[position]);
    Whole::store(hn::MulAdd(hn::Mul(miss, miss), splat(run.costs[position]), Whole::load(loss)), loss);
  }
};

/// Several attempts go side by side, since each is one long chain of multiply-adds.
template <size_t... kIndex>
HWY_INLINE void round_all(const RunRounding& run, int64_t channel, Attempt* attempts,
                          std::index_sequence<kIndex...>) {
  for (int64_t i = run.positions; i-- > 0;) {
    const auto finish = [&](auto... sums) HWY_ATTR {
      for (int64_t j = run.factor ? run.positions - 1 : i; j > i; --j) {
        const Vec share = splat(run.factor[i * run.factor_stride + j]);
        ((sums = hn::MulAdd(share, Whole::load(attempts[kIndex].errors[j]), sums)), ...);
      }
      (attempts[kIndex].round(run, i, sums, Whole::load(run.weights + i * run.width + channel)), ...);
    };
    finish((static_cast<void>(kIndex), Whole::load(run.targets + i * run.width + channel))...);
  }
}

/// The extremes of what the weights would become if this run had no rounding errors of its own.
HWY_INLINE void find_range(const RunRounding& run, int64_t channel, Vec& low, Vec& high) {
  float errors[kMostPositions][kMostLanes];
  low = high = splat(0);
  for (int64_t i = run.positions; i-- > 0;) {
    Vec target = Whole::load(run.targets + i * run.width + channel);
    for (int64_t j = run.factor ? run.positions - 1 : i; j > i; --j)
      target = hn::MulAdd(splat(run.factor[i * run.factor_stride + j]), Whole::load(errors[j]), target);
    Whole::store(hn::Sub(Whole::load(run.weights + i * run.width + channel), target), errors[i]);
    low = hn::Min(low, target);
    high = hn::Max(high, target);
  }
}

/// `propose(attempt, i, j)` starts the attempt at each point of a square of candidates.
template <class Propose>
HWY_INLINE void choose(const RunRounding& run, int64_t channel, Propose propose) {
  Vec least = splat(INFINITY);
  Vec best_scale = splat(1);
  Vec best_zero = splat(0);
  Attempt attempts[kInsets.size()];
  for (size_t i = 0; i < kInsets.size(); ++i) {
    for (size_t j = 0; j < kInsets.size(); ++j) propose(attempts[j], i, j);
    round_all(run, channel, attempts, std::make_index_sequence<kInsets.size()>());
    for (const Attempt& attempt : attempts) {
      const auto is_better = hn::Le(Whole::load(attempt.loss), least);
      least = hn::IfThenElse(is_better, Whole::load(attempt.loss), least);
      best_scale = hn::IfThenElse(is_better, Whole::load(attempt.scale), best_scale);
      best_zero = hn::IfThenElse(is_better, Whole::load(attempt.zero), best_zero);
    }
  }
  Whole::store(best_scale, run.scales + channel);
  Whole::store(best_zero, run.zeros + channel);
}

void choose_grid(const RunRounding& run, int64_t channel) {
  Vec low;
  Vec high;
  find_range(run, channel, low, high);
  const float steps = run.most_code - run.least_code;
  const auto inset = [&](Vec end, float by) HWY_ATTR { return hn::Mul(end, splat(1 - 2 * by / steps)); };
  choose(run, channel, [&](Attempt& attempt, size_t i, size_t j) HWY_ATTR {
    const Vec start = inset(low, kInsets[i]);
    const Vec range = hn::Sub(inset(high, kInsets[j]), start);
    const Vec scale = hn::Max(hn::Mul(range, splat(1 / steps)), splat(kLeastScale));
    const Vec zero = hn::Sub(splat(run.least_code), hn::Round(hn::Div(start, scale)));
    attempt.start(scale, clamp(zero, run.least_code, run.most_code));
  });
}

/// Few weights lie much nearer to some grids than to others. Each candidate moves the largest by 2/3 of a
/// step.
void choose_scale(const RunRounding& run, int64_t channel) {
  choose(run, channel, [&](Attempt& attempt, size_t i, size_t j) HWY_ATTR {
    const float growth = (static_cast<float>(i * kInsets.size() + j) - 1) * 2 / 3 / run.most_code;
    attempt.start(hn::Mul(Whole::load(run.scales + channel), splat(1 + growth)), splat(0));
  });
}

}  // namespace

void round_channels(const RunRounding& run) {
  for (int64_t channel = 0; channel < run.width; channel += static_cast<int64_t>(lanes())) {
    if (run.choice == Choice::Grid) choose_grid(run, channel);
    if (run.choice == Choice::Scale) choose_scale(run, channel);
    Attempt attempt;
    attempt.start(Whole::load(run.scales + channel), Whole::load(run.zeros + channel));
    round_all(run, channel, &attempt, std::make_index_sequence<1>());
    for (int64_t i = 0; i < run.positions; ++i) {
      Whole::store(Whole::load(attempt.codes[i]), run.codes + i * run.width + channel);
      Whole::store(Whole::load(attempt.errors[i]), run.errors + i * run.width + channel);
    }
    Whole::store(hn::Add(Whole::load(run.losses + channel), Whole::load(attempt.loss)), run.losses + channel);
  }
}

}  // namespace skewline::quantizer::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::quantizer {

HWY_EXPORT(round_channels);

void round_run(const RunRounding& run) { HWY_DYNAMIC_DISPATCH(round_channels)(run); }

}  // namespace skewline::quantizer
#endif
