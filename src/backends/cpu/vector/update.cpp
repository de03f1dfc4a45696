#include "backends/cpu/vector/update.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/update.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec rounded(double factor) { return splat(static_cast<float>(factor)); }

/// The moments of a row that no batch touches decay for ever, and subnormal numbers are slow on some
/// processors.
HWY_INLINE Vec without_subnormals(Vec x) { return hn::IfThenZeroElse(hn::Lt(hn::Abs(x), splat(1e-36F)), x); }

void descend(const UpdateRun run, const UpdateFactors f) {
  for_each_vector(run.count, [&](size_t i, auto io) HWY_ATTR {
    const Vec weight = io.load(run.weights + i);
    Vec direction = hn::MulAdd(weight, splat(f.weight_decay),
                               hn::Mul(io.load(run.gradients + i), splat(f.gradient_scale)));
    if (run.first_moments) {
      direction = hn::MulAdd(io.load(run.first_moments + i), rounded(f.first_decay), direction);
      io.store(without_subnormals(direction), run.first_moments + i);
    }
    io.store(hn::NegMulAdd(direction, splat(f.rate), weight), run.weights + i);
    io.store(splat(0), run.gradients + i);
  });
}

void adapt(const UpdateRun run, const UpdateFactors f) {
  const auto rate = static_cast<float>(f.rate / f.first_correction);
  const auto root_scale = static_cast<float>(1 / std::sqrt(f.second_correction));
  for_each_vector(run.count, [&](size_t i, auto io) HWY_ATTR {
    const auto blend = [&](float* moments, double decay, Vec latest) HWY_ATTR {
      const Vec moment =
          hn::MulAdd(io.load(moments + i), rounded(decay), hn::Mul(latest, rounded(1 - decay)));
      io.store(without_subnormals(moment), moments + i);
      return moment;
    };
    const Vec gradient = hn::Mul(io.load(run.gradients + i), splat(f.gradient_scale));
    const Vec first = blend(run.first_moments, f.first_decay, gradient);
    const Vec second = blend(run.second_moments, f.second_decay, hn::Mul(gradient, gradient));
    const Vec direction = hn::Div(first, hn::MulAdd(hn::Sqrt(second), splat(root_scale), splat(f.epsilon)));
    const Vec decayed = hn::Mul(io.load(run.weights + i), splat(1 - f.rate * f.weight_decay));
    io.store(hn::NegMulAdd(direction, splat(rate), decayed), run.weights + i);
    io.store(splat(0), run.gradients + i);
  });
}

}  // namespace

void update(const UpdateRun& run, const UpdateFactors& factors) {
  (run.second_moments ? adapt : descend)(run, factors);
}

double square_and_sum(const float* elements, size_t count) {
  Vec even = splat(0);
  Vec odd = splat(0);
  for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
    const Vec x = io.load(elements + i);
    const Vec sum = hn::MulAdd(x, x, even);
    even = odd;
    odd = sum;
  });
  return hn::ReduceSum(Floats(), hn::Add(even, odd));
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(update);
HWY_EXPORT(square_and_sum);

void update_weights(const UpdateRun& run, const UpdateFactors& factors) {
  HWY_DYNAMIC_DISPATCH(update)(run, factors);
}

double sum_of_squares(const float* elements, size_t count) {
  return HWY_DYNAMIC_DISPATCH(square_and_sum)(elements, count);
}

}  // namespace skewline::cpu
#endif
