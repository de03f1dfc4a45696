#include "backends/cpu/vector/map.h"

#include <cmath>
#include <limits>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/map.cpp"
#include <hwy/foreach_target.h>

// What is included once for each target must come after.
#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

template <class Function>
HWY_INLINE void map_first(const MapArguments a, Function function) {
  auto* out = static_cast<float*>(a.out);
  // Two at a time, since one polynomial is a chain that leaves most of the processor idle.
  size_t done = 0;
  for (; done + 2 * lanes() <= a.count; done += 2 * lanes()) {
    const Vec even = function(Whole::load(a.in[0].at<float>(done)));
    const Vec odd = function(Whole::load(a.in[0].at<float>(done + lanes())));
    Whole::store(even, out + done);
    Whole::store(odd, out + done + lanes());
  }
  for_each_vector(a.count - done, [&](size_t i, auto io) HWY_ATTR {
    io.store(function(io.load(a.in[0].at<float>(done + i))), out + done + i);
  });
}

template <Vec (*function)(Vec)>
HWY_FLATTEN void unary(const MapArguments& arguments) {
  map_first(arguments, [](Vec x) HWY_ATTR { return function(x); });
}

template <Vec (*function)(Vec, Vec)>
void binary(const MapArguments& arguments) {
  const MapArguments a = arguments;
  for_each_vector(a.count, [&](size_t i, auto io) HWY_ATTR {
    io.store(function(io.load(a.in[0].at<float>(i)), io.load(a.in[1].at<float>(i))),
             static_cast<float*>(a.out) + i);
  });
}

template <Vec (*function)(Vec, float, float)>
HWY_FLATTEN void parametric(const MapArguments& arguments) {
  map_first(arguments, [parameters = arguments.parameters](Vec x)
                           HWY_ATTR { return function(x, parameters[0], parameters[1]); });
}

template <bool kClamps>
void product_plus(const MapArguments& arguments) {
  const MapArguments a = arguments;
  for_each_vector(a.count, [&](size_t i, auto io) HWY_ATTR {
    const Vec product = hn::Mul(io.load(a.in[0].at<float>(i)), io.load(a.in[1].at<float>(i)));
    const Vec sum = hn::Add(product, io.load(a.in[2].at<float>(i)));
    io.store(kClamps ? clamp(sum, a.parameters[0], a.parameters[1]) : sum, static_cast<float*>(a.out) + i);
  });
}

void where(const MapArguments& arguments) {
  const MapArguments a = arguments;
  const hn::RebindToSigned<Floats> words;
  for_each_vector(a.count, [&](size_t i, auto io) HWY_ATTR {
    const auto flags =
        hn::PromoteTo(words, hn::LoadN(hn::Rebind<uint8_t, Floats>(), a.in[0].at<uint8_t>(i), io.size()));
    const auto is_false = hn::RebindMask(Floats(), hn::Eq(flags, hn::Zero(words)));
    io.store(hn::IfThenElse(is_false, io.load(a.in[2].at<float>(i)), io.load(a.in[1].at<float>(i))),
             static_cast<float*>(a.out) + i);
  });
}

template <hn::Mask<Floats> (*holds)(Vec, Vec)>
void comparison(const MapArguments& arguments) {
  const MapArguments a = arguments;
  const hn::RebindToSigned<Floats> words;
  const hn::Rebind<uint8_t, Floats> bytes;
  for_each_vector(a.count, [&](size_t i, auto io) HWY_ATTR {
    const auto mask =
        hn::RebindMask(words, holds(io.load(a.in[0].at<float>(i)), io.load(a.in[1].at<float>(i))));
    hn::StoreN(hn::DemoteTo(bytes, hn::IfThenElseZero(mask, hn::Set(words, 1))), bytes,
               static_cast<uint8_t*>(a.out) + i, io.size());
  });
}

template <class From, class To>
void conversion(const MapArguments& arguments) {
  const MapArguments a = arguments;
  const hn::Rebind<To, Floats> results;
  for_each_vector(a.count, [&](size_t i, auto io) HWY_ATTR {
    const auto x = hn::LoadN(hn::Rebind<From, Floats>(), a.in[0].at<From>(i), io.size());
    const auto store = [&](auto y)
                           HWY_ATTR { hn::StoreN(y, results, static_cast<To*>(a.out) + i, io.size()); };
    if constexpr (sizeof(From) < sizeof(To))
      store(hn::PromoteTo(results, x));
    else if constexpr (sizeof(From) > sizeof(To))
      store(hn::DemoteTo(results, x));
    else
      store(hn::ConvertTo(results, x));
  });
}

/// Weights of half precision pass through this for every product, so whole vectors have a loop of their own.
template <class Half>
void widening(const MapArguments& arguments) {
  MapArguments rest = arguments;
  const Stream in = rest.in[0];
  const hn::Rebind<Half, Floats> halves;
  auto* out = static_cast<float*>(rest.out);
  const size_t whole = rest.count / (2 * lanes()) * (2 * lanes());
  for (size_t i = 0; i < whole; i += 2 * lanes()) {
    const Half* from = in.at<Half>(i);
    Whole::store(hn::PromoteTo(Floats(), hn::LoadU(halves, from)), out + i);
    Whole::store(hn::PromoteTo(Floats(), hn::LoadU(halves, from + lanes())), out + i + lanes());
  }
  rest.in[0].data = in.at<Half>(whole);
  rest.out = out + whole;
  rest.count -= whole;
  conversion<Half, float>(rest);
}

#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2
// Without the instructions, Highway's conversions lose NaN and infinity.
template <class From, class To>
void half_conversion(const MapArguments& a) {
  for (size_t i = 0; i < a.count; ++i) static_cast<To*>(a.out)[i] = static_cast<To>(*a.in[0].at<From>(i));
}
constexpr MapFunction kFromFloat16 = half_conversion<_Float16, float>;
constexpr MapFunction kToFloat16 = half_conversion<float, _Float16>;
#else
constexpr MapFunction kFromFloat16 = widening<hwy::float16_t>;
constexpr MapFunction kToFloat16 = conversion<float, hwy::float16_t>;
#endif

HWY_INLINE hn::Mask<Floats> is_less(Vec a, Vec b) { return hn::Lt(a, b); }
HWY_INLINE hn::Mask<Floats> is_greater(Vec a, Vec b) { return hn::Gt(a, b); }
HWY_INLINE hn::Mask<Floats> is_at_most(Vec a, Vec b) { return hn::Le(a, b); }
HWY_INLINE hn::Mask<Floats> is_at_least(Vec a, Vec b) { return hn::Ge(a, b); }
HWY_INLINE hn::Mask<Floats> is_equal(Vec a, Vec b) { return hn::Eq(a, b); }
HWY_INLINE Vec add(Vec a, Vec b) { return hn::Add(a, b); }
HWY_INLINE Vec subtract(Vec a, Vec b) { return hn::Sub(a, b); }
HWY_INLINE Vec multiply(Vec a, Vec b) { return hn::Mul(a, b); }
HWY_INLINE Vec divide(Vec a, Vec b) { return hn::Div(a, b); }
HWY_INLINE Vec prelu(Vec x, Vec slope) { return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, slope), x); }
HWY_INLINE Vec identity(Vec x) { return x; }
HWY_INLINE Vec absolute(Vec x) { return hn::Abs(x); }
HWY_INLINE Vec negate(Vec x) { return hn::Neg(x); }
HWY_INLINE Vec round_to_even(Vec x) { return hn::CopySign(hn::Round(x), x); }
HWY_INLINE Vec round_down(Vec x) { return hn::CopySign(hn::Floor(x), x); }
HWY_INLINE Vec round_up(Vec x) { return hn::CopySign(hn::Ceil(x), x); }
HWY_INLINE Vec root(Vec x) { return hn::Sqrt(x); }
HWY_INLINE Vec square(Vec x) { return hn::Mul(x, x); }
HWY_INLINE Vec cube(Vec x) { return hn::Mul(square(x), x); }
HWY_INLINE Vec reciprocal(Vec x) { return hn::Div(splat(1), x); }
HWY_INLINE Vec relu(Vec x) { return at_least(x, splat(0)); }
HWY_INLINE Vec leaky_relu(Vec x, float slope, float) { return prelu(x, splat(slope)); }
HWY_INLINE Vec hard_sigmoid(Vec x, float slope, float offset) {
  return clamp(hn::MulAdd(x, splat(slope), splat(offset)), 0, 1);
}
HWY_INLINE Vec hard_swish(Vec x) { return hn::Mul(x, hard_sigmoid(x, 1.0F / 6, 0.5F)); }
HWY_INLINE Vec gated(Vec x, Vec curve) { return hn::Mul(x, hn::MulAdd(curve, splat(0.5F), splat(0.5F))); }
HWY_INLINE Vec gelu(Vec x) { return gated(x, erf(hn::Mul(x, splat(1 / std::numbers::sqrt2_v<float>)))); }

HWY_INLINE Vec tanh_gelu(Vec x) {
  constexpr float kScale = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return gated(x, tanh(hn::Mul(x, polynomial(square(x), kScale, kScale * 0.044715F))));
}

HWY_INLINE Vec softplus(Vec x) {
  const Vec sum = hn::Add(relu(x), hn::Log1p(Floats(), exp(hn::Neg(hn::Abs(x)))));
  return hn::IfThenElse(hn::IsNaN(x), x, sum);
}

/// Highway's functions hold only within a range. A vector that leaves it, or has a NaN, goes to the C
/// library.
template <class Vector, class Scalar>
HWY_INLINE Vec within(float low, float high, Vec x, Vector vector, Scalar scalar) {
  if (hn::AllTrue(Floats(), hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high))))) [[likely]]
    return vector(x);
  HWY_ALIGN float elements[hn::MaxLanes(Floats())];
  Whole::store(x, elements);
  for (float& element : elements) element = scalar(element);
  return Whole::load(elements);
}

constexpr float kWidestAngle = 39000;
HWY_INLINE Vec sine(Vec x) {
  return within(-kWidestAngle, kWidestAngle, x, [](Vec v) HWY_ATTR { return hn::Sin(Floats(), v); }, sinf);
}
HWY_INLINE Vec cosine(Vec x) {
  return within(-kWidestAngle, kWidestAngle, x, [](Vec v) HWY_ATTR { return hn::Cos(Floats(), v); }, cosf);
}
HWY_INLINE Vec arcsine(Vec x) {
  return within(-1, 1, x, [](Vec v) HWY_ATTR { return hn::Asin(Floats(), v); }, asinf);
}
HWY_INLINE Vec arccosine(Vec x) {
  return within(-1, 1, x, [](Vec v) HWY_ATTR { return hn::Acos(Floats(), v); }, acosf);
}
HWY_INLINE Vec arctangent(Vec x) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  return within(-kLargest, kLargest, x, [](Vec v) HWY_ATTR { return hn::Atan(Floats(), v); }, atanf);
}
HWY_INLINE Vec logarithm(Vec x) {
  using Limits = std::numeric_limits<float>;
  return within(Limits::min(), Limits::max(), x, [](Vec v) HWY_ATTR { return hn::Log(Floats(), v); }, logf);
}

// Where the sigmoid is subnormal, its product with x need not be. Only a pair of vectors that reaches so far
// pays for that, by taking the exponential in two factors.
HWY_FLATTEN void swish(const MapArguments& arguments) {
  const MapArguments a = arguments;
  const Vec slope = splat(a.parameters[0]);
  const Vec tail_start = splat(-87);
  const auto anywhere = [&](Vec x) HWY_ATTR {
    const Vec gate = hn::Mul(x, slope);
    const Vec root = exp(hn::Mul(gate, splat(0.5F)));
    return hn::IfThenElse(hn::Lt(gate, tail_start), hn::Mul(hn::Mul(x, root), root),
                          gated_by_sigmoid(x, gate));
  };
  auto* out = static_cast<float*>(a.out);
  size_t done = 0;
  for (; done + 2 * lanes() <= a.count; done += 2 * lanes()) {
    const Vec even = Whole::load(a.in[0].at<float>(done));
    const Vec odd = Whole::load(a.in[0].at<float>(done + lanes()));
    const Vec even_gate = hn::Mul(even, slope);
    const Vec odd_gate = hn::Mul(odd, slope);
    if (!hn::AllTrue(Floats(), hn::And(hn::Ge(even_gate, tail_start), hn::Ge(odd_gate, tail_start))))
        [[unlikely]] {
      Whole::store(anywhere(even), out + done);
      Whole::store(anywhere(odd), out + done + lanes());
      continue;
    }
    const Vec even_result = gated_by_sigmoid(even, even_gate);
    const Vec odd_result = gated_by_sigmoid(odd, odd_gate);
    Whole::store(even_result, out + done);
    Whole::store(odd_result, out + done + lanes());
  }
  for_each_vector(a.count - done, [&](size_t i, auto io) HWY_ATTR {
    const Vec x = io.load(a.in[0].at<float>(done + i));
    const Vec gate = hn::Mul(x, slope);
    io.store(hn::AllTrue(Floats(), hn::Ge(gate, tail_start)) ? gated_by_sigmoid(x, gate) : anywhere(x),
             out + done + i);
  });
}

}  // namespace

MapFunction find_map(std::string_view name) {
  struct Entry {
    std::string_view name;
    MapFunction function;
  };
  static constexpr Entry kEntries[] = {
      {"Add", binary<add>},
      {"Sub", binary<subtract>},
      {"Mul", binary<multiply>},
      {"Div", binary<divide>},
      {"Max", binary<maximum>},
      {"Min", binary<minimum>},
      {"PRelu", binary<prelu>},
      {"MulAdd", product_plus<false>},
      {"MulAddClamp", product_plus<true>},
      {"Where", where},
      {"Less", comparison<is_less>},
      {"Greater", comparison<is_greater>},
      {"LessOrEqual", comparison<is_at_most>},
      {"GreaterOrEqual", comparison<is_at_least>},
      {"Equal", comparison<is_equal>},
      {"FromInt32", conversion<int32_t, float>},
      {"FromFloat16", kFromFloat16},
      {"FromBFloat16", widening<hwy::bfloat16_t>},
      {"ToFloat16", kToFloat16},
      {"Identity", unary<identity>},
      {"Abs", unary<absolute>},
      {"Neg", unary<negate>},
      {"Sqrt", unary<root>},
      {"Square", unary<square>},
      {"Cube", unary<cube>},
      {"Reciprocal", unary<reciprocal>},
      {"Relu", unary<relu>},
      {"Exp", unary<exp>},
      {"Log", unary<logarithm>},
      {"Softplus", unary<softplus>},
      {"Sin", unary<sine>},
      {"Cos", unary<cosine>},
      {"Asin", unary<arcsine>},
      {"Acos", unary<arccosine>},
      {"Atan", unary<arctangent>},
      {"Round", unary<round_to_even>},
      {"Floor", unary<round_down>},
      {"Ceil", unary<round_up>},
      {"Erf", unary<erf>},
      {"Tanh", unary<tanh>},
      {"Sigmoid", unary<sigmoid>},
      {"Gelu", unary<gelu>},
      {"TanhGelu", unary<tanh_gelu>},
      {"HardSwish", unary<hard_swish>},
      {"LeakyRelu", parametric<leaky_relu>},
      {"HardSigmoid", parametric<hard_sigmoid>},
      {"Swish", swish},
      {"Clamp", parametric<clamp>},
  };
  for (const Entry& entry : kEntries) {
    if (entry.name == name) return entry.function;
  }
  return nullptr;
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(find_map);

MapFunction find_vector_map(std::string_view name) { return HWY_DYNAMIC_DISPATCH(find_map)(name); }

}  // namespace skewline::cpu
#endif
