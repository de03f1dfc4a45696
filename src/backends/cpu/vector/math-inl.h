// Arithmetic on one vector of floats, and the loop that applies it. Highway includes this once per target.
#if defined(SKEWLINE_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKEWLINE_VECTOR_MATH_INL_H
#undef SKEWLINE_VECTOR_MATH_INL_H
#else
#define SKEWLINE_VECTOR_MATH_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;

HWY_INLINE size_t lanes() { return hn::Lanes(Floats()); }
HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }

// A loop's body is written once against these two, which move a whole vector and what is left at the end.
struct Whole {
  static HWY_INLINE Vec load(const float* from, float /*filler*/ = 0) { return hn::LoadU(Floats(), from); }
  static HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, Floats(), to); }
  static HWY_INLINE Vec only_valid(Vec value) { return value; }
  static HWY_INLINE size_t size() { return lanes(); }
};

struct Tail {
  HWY_INLINE Vec load(const float* from, float filler = 0) const {
    return hn::LoadNOr(splat(filler), Floats(), from, count);
  }
  HWY_INLINE void store(Vec value, float* to) const { hn::StoreN(value, Floats(), to, count); }
  HWY_INLINE Vec only_valid(Vec value) const {
    return hn::IfThenElseZero(hn::FirstN(Floats(), count), value);
  }
  HWY_INLINE size_t size() const { return count; }
  size_t count;
};

/// Calls body(index, Whole or Tail) for each vector of `count` elements.
template <class Body>
HWY_INLINE void for_each_vector(size_t count, Body body) {
  size_t index = 0;
  for (; index + lanes() <= count; index += lanes()) body(index, Whole());
  if (index < count) body(index, Tail{count - index});
}

// These keep a NaN in x. The instructions of x86 return their second operand then; others may drop it.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::Max(low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::Min(high, x); }
#else
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }
#endif
HWY_INLINE Vec clamp(Vec x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }
HWY_INLINE Vec maximum(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

/// Lowest power first.
template <class... Rest>
HWY_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return splat(first);
  else
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
}

HWY_INLINE Vec power_of_two(hn::Vec<hn::RebindToSigned<Floats>> exponent) {
  return hn::BitCast(Floats(),
                     hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(hn::RebindToSigned<Floats>(), 127))));
}

/// e^x = 2^n e^r, with n whole and |r| <= ln(2) / 2. Returns e^r.
HWY_INLINE Vec reduced_exp(Vec x, Vec n) {
  // ln(2) in two parts, the first short enough for its product with n to be exact.
  const Vec r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return polynomial(r, 1, 1, 0.499999935F, 0.166665207F, 0.0416683875F, 0.00836871138F, 0.00138146105F);
}

HWY_INLINE Vec exp(Vec x) {
  x = clamp(x, -105, 89);
  const Vec n = hn::Round(hn::Mul(x, splat(1.44269504F)));
  // 2^n in two factors, so that results reach both infinity and the subnormals.
  const auto whole = hn::NearestInt(n);
  const auto half = hn::ShiftRight<1>(whole);
  return hn::Mul(hn::Mul(reduced_exp(x, n), power_of_two(half)), power_of_two(hn::Sub(whole, half)));
}

/// For x from -87.6 to 89. It reaches infinity a little early, at 88.4.
HWY_INLINE Vec exp_in_range(Vec x) {
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves that, with the exponent's bias, in the low bits.
  constexpr float kRounder = 12582912 + 127;
  const Vec rounded = hn::MulAdd(x, splat(1.44269504F), splat(kRounder));
  const Vec power =
      hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
  return hn::Mul(reduced_exp(x, hn::Sub(rounded, splat(kRounder))), power);
}

/// For x <= 0. It gives 0 where the result would be subnormal, which spares later products from those.
HWY_INLINE Vec exp_of_negative(Vec x) {
  constexpr float kLogOfLeastNormal = -87.3366F;
  return hn::IfThenZeroElse(hn::Lt(x, splat(kLogOfLeastNormal)), exp_in_range(x));
}

/// x P(x^2) / Q(x^2) where |x| < limit, and the sign of x beyond.
HWY_INLINE Vec saturating_ratio(Vec x, Vec p, Vec q, float limit) {
  const Vec ratio = hn::Div(hn::Mul(x, p), q);
  return hn::IfThenElse(hn::Ge(hn::Abs(x), splat(limit)), hn::CopySignToAbs(splat(1), x), ratio);
}

// Both are minimax fits of the relative error, which is at most 4e-7 in float32.
HWY_INLINE Vec erf(Vec x) {
  const Vec t = hn::Mul(x, x);
  return saturating_ratio(
      x,
      polynomial(t, 1.12837911F, 0.190407306F, 0.0527488403F, 0.00376565428F, 0.000284883834F,
                 2.05008428e-06F),
      polynomial(t, 1, 0.502076805F, 0.114109464F, 0.0149692912F, 0.00116254506F, 3.80917445e-05F), 3.92F);
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec t = hn::Mul(x, x);
  return saturating_ratio(x, polynomial(t, 1, 0.133810252F, 0.0034955875F, 2.06090735e-05F, 1.33546507e-08F),
                          polynomial(t, 1, 0.467143416F, 0.0258769803F, 0.000328563387F, 7.77655373e-07F), 9);
}

/// factor * sigmoid(x).
HWY_INLINE Vec gated_by_sigmoid(Vec factor, Vec x) {
  return hn::Div(factor, hn::Add(splat(1), exp_in_range(clamp(hn::Neg(x), -80, 89))));
}

HWY_INLINE Vec sigmoid(Vec x) { return gated_by_sigmoid(splat(1), x); }

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
