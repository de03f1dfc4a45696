#include "backends/cpu/elementwise/scalar_maps.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "backends/cpu/kernels/element_types.h"
#include "base/fail.h"

namespace skewline::cpu {
namespace {

/// A bool from outside may be any byte, so it is read and written as one.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <class T>
T element(const Stream& stream, size_t index) {
  return static_cast<T>(*stream.at<Stored<T>>(index));
}

/// Whole blocks go through a buffer that can be no operand, which lets the compiler use vectors for them.
template <class T, auto function, size_t... operand>
void map_elements(const MapArguments& a) {
  constexpr size_t kBlock = 16;
  static_assert(kBlock * sizeof(T) <= kMaxVectorBytes);
  using Result = Stored<decltype(function(element<T>(a.in[operand], 0)...))>;
  auto* out = static_cast<Result*>(a.out);
  size_t i = 0;
  for (; i + kBlock <= a.count; i += kBlock) {
    const Stored<T>* in[] = {a.in[operand].template at<Stored<T>>(i)...};
    Result block[kBlock];
    for (size_t lane = 0; lane < kBlock; ++lane) block[lane] = function(static_cast<T>(in[operand][lane])...);
    std::memcpy(out + i, block, sizeof block);
  }
  for (; i < a.count; ++i) out[i] = function(element<T>(a.in[operand], i)...);
}

template <class T, auto function>
void unary(const MapArguments& a) {
  map_elements<T, function, 0>(a);
}

template <class T, auto function>
void binary(const MapArguments& a) {
  map_elements<T, function, 0, 1>(a);
}

template <class T>
void where(const MapArguments& a) {
  for (size_t i = 0; i < a.count; ++i)
    static_cast<Stored<T>*>(a.out)[i] = element<T>(a.in[element<bool>(a.in[0], i) ? 1 : 2], i);
}

/// The parameters are the infinities to look for. One that is not wanted is NaN.
template <class T>
void is_infinite(const MapArguments& a) {
  for (size_t i = 0; i < a.count; ++i) {
    const T x = element<T>(a.in[0], i);
    static_cast<uint8_t*>(a.out)[i] = x == a.parameters[0] || x == a.parameters[1];
  }
}

/// Integers wrap around, as in NumPy.
template <class T, class Operation>
T wrapping(T a, T b) {
  return static_cast<T>(Operation()(static_cast<uint64_t>(a), static_cast<uint64_t>(b)));
}

template <class T>
T quotient(T a, T b) {
  if (b == 0) fail("integer division by zero");
  return std::cmp_equal(b, -1) ? wrapping<T, std::minus<>>(0, a) : static_cast<T>(a / b);
}

template <class T>
T truncated_remainder(T a, T b) {
  return wrapping<T, std::minus<>>(a, wrapping<T, std::multiplies<>>(quotient(a, b), b));
}

template <class T>
T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  const bool differs_in_sign = std::cmp_less(remainder, 0) != std::cmp_less(b, 0);
  return remainder != 0 && differs_in_sign ? static_cast<T>(remainder + b) : remainder;
}

/// Bits that are shifted out are gone, however far.
template <class T, bool is_left>
T shifted(T a, T distance) {
  if (static_cast<uint64_t>(distance) >= 8 * sizeof(T)) return 0;
  return static_cast<T>(is_left ? static_cast<uint64_t>(a) << distance
                                : static_cast<uint64_t>(a) >> distance);
}

/// ONNX leaves floats that do not fit undefined. These give what x86 does, without undefined behaviour here.
template <class From, class To>
To convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<std::numeric_limits<To>::digits >= 32, int64_t, int32_t>;
    if (std::is_same_v<To, uint64_t> && x >= 0 && x < 0x1p64) return static_cast<To>(x);
    constexpr Wide kLeast = std::numeric_limits<Wide>::min();
    return static_cast<To>(std::abs(x) < -static_cast<From>(kLeast) ? static_cast<Wide>(x) : kLeast);
  } else {
    return static_cast<To>(x);
  }
}

/// An integer power is exact, and a negative one is the quotient that Div would give.
template <class Base, class Exponent>
Base power(Base base, Exponent exponent) {
  if constexpr (std::is_same_v<Base, Exponent> && std::is_floating_point_v<Base>) {
    return std::pow(base, exponent);
  } else if constexpr (std::is_floating_point_v<Base> || std::is_floating_point_v<Exponent>) {
    return convert<double, Base>(std::pow(static_cast<double>(base), static_cast<double>(exponent)));
  } else {
    if (std::cmp_less(exponent, 0))
      return exponent % 2 == 0 ? quotient<Base>(quotient<Base>(1, base), base) : quotient<Base>(1, base);
    auto result = uint64_t{1};
    for (auto factor = static_cast<uint64_t>(base); exponent != 0; exponent /= 2, factor *= factor)
      result *= exponent % 2 == 0 ? 1 : factor;
    return static_cast<Base>(result);
  }
}

template <class Base, class Exponent>
void powers(const MapArguments& a) {
  for (size_t i = 0; i < a.count; ++i)
    static_cast<Base*>(a.out)[i] = power(element<Base>(a.in[0], i), element<Exponent>(a.in[1], i));
}

/// Rounds to the nearest, and a tie to even.
uint16_t to_bfloat16(float x) {
  constexpr uint16_t kNan = 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::isnan(x) ? kNan : static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

struct Entry {
  std::string_view name;
  MapFunction function;
};

MapFunction look_up(std::string_view name, std::initializer_list<Entry> entries) {
  const auto* found = std::ranges::find(entries, name, &Entry::name);
  return found == entries.end() ? nullptr : found->function;
}

template <class T>
MapFunction find_common(std::string_view name) {
  return look_up(name, {
                           {"Equal", binary<T, std::equal_to<T>{}>},
                           {"Less", binary<T, std::less<T>{}>},
                           {"Greater", binary<T, std::greater<T>{}>},
                           {"LessOrEqual", binary<T, std::less_equal<T>{}>},
                           {"GreaterOrEqual", binary<T, std::greater_equal<T>{}>},
                           {"Identity", unary<T, convert<T, T>>},
                           {"Where", where<T>},
                       });
}

template <std::integral T>
MapFunction find_own(std::string_view name, T) {
  return look_up(
      name,
      {
          {"Add", binary<T, wrapping<T, std::plus<>>>},
          {"Sub", binary<T, wrapping<T, std::minus<>>>},
          {"Mul", binary<T, wrapping<T, std::multiplies<>>>},
          {"Div", binary<T, quotient<T>>},
          {"Mod", binary<T, floored_remainder<T>>},
          {"FMod", binary<T, truncated_remainder<T>>},
          {"Max", binary<T, [](T a, T b) { return std::max(a, b); }>},
          {"Min", binary<T, [](T a, T b) { return std::min(a, b); }>},
          {"Neg", unary<T, [](T a) { return wrapping<T, std::minus<>>(0, a); }>},
          {"Abs", unary<T, [](T a) { return std::cmp_less(a, 0) ? wrapping<T, std::minus<>>(0, a) : a; }>},
          {"Relu", unary<T, [](T a) { return std::max<T>(a, 0); }>},
          {"Sign", unary<T, [](T a) { return static_cast<T>(std::cmp_less(a, 0) ? -1 : a != 0); }>},
          {"BitwiseAnd", binary<T, std::bit_and<T>{}>},
          {"BitwiseOr", binary<T, std::bit_or<T>{}>},
          {"BitwiseXor", binary<T, std::bit_xor<T>{}>},
          {"BitwiseNot", unary<T, std::bit_not<T>{}>},
          {"ShiftLeft", binary<T, shifted<T, true>>},
          {"ShiftRight", binary<T, shifted<T, false>>},
      });
}

MapFunction find_own(std::string_view name, bool) {
  return look_up(name, {
                           {"And", binary<bool, std::logical_and<bool>{}>},
                           {"Or", binary<bool, std::logical_or<bool>{}>},
                           {"Xor", binary<bool, std::not_equal_to<bool>{}>},
                           {"Not", unary<bool, std::logical_not<bool>{}>},
                       });
}

template <std::floating_point T>
MapFunction find_own(std::string_view name, T) {
  return look_up(
      name,
      {
          {"Add", binary<T, std::plus<T>{}>},
          {"Sub", binary<T, std::minus<T>{}>},
          {"Mul", binary<T, std::multiplies<T>{}>},
          {"Div", binary<T, std::divides<T>{}>},
          {"FMod", binary<T, [](T a, T b) { return std::fmod(a, b); }>},
          {"Max", binary<T, [](T a, T b) { return (a < b || std::isnan(b)) ? b : a; }>},
          {"Min", binary<T, [](T a, T b) { return b < a || std::isnan(b) ? b : a; }>},
          {"Neg", unary<T, std::negate<T>{}>},
          {"Abs", unary<T, [](T a) { return std::abs(a); }>},
          {"Relu", unary<T, [](T a) { return std::max<T>(a, 0); }>},
          {"Reciprocal", unary<T, [](T a) { return 1 / a; }>},
          {"Sqrt", unary<T, [](T a) { return std::sqrt(a); }>},
          {"Exp", unary<T, [](T a) { return std::exp(a); }>},
          {"Log", unary<T, [](T a) { return std::log(a); }>},
          {"Sin", unary<T, [](T a) { return std::sin(a); }>},
          {"Cos", unary<T, [](T a) { return std::cos(a); }>},
          {"Tan", unary<T, [](T a) { return std::tan(a); }>},
          {"Asin", unary<T, [](T a) { return std::asin(a); }>},
          {"Acos", unary<T, [](T a) { return std::acos(a); }>},
          {"Atan", unary<T, [](T a) { return std::atan(a); }>},
          {"Sinh", unary<T, [](T a) { return std::sinh(a); }>},
          {"Cosh", unary<T, [](T a) { return std::cosh(a); }>},
          {"Acosh", unary<T, [](T a) { return std::acosh(a); }>},
          {"Atanh", unary<T, [](T a) { return std::atanh(a); }>},
          {"Tanh", unary<T, [](T a) { return std::tanh(a); }>},
          {"Erf", unary<T, [](T a) { return std::erf(a); }>},
          {"Sigmoid", unary<T, [](T a) { return 1 / (1 + std::exp(-a)); }>},
          {"Floor", unary<T, [](T a) { return std::floor(a); }>},
          {"Ceil", unary<T, [](T a) { return std::ceil(a); }>},
          {"Round", unary<T, [](T a) { return std::nearbyint(a); }>},
          {"Softplus", unary<T, [](T a) { return std::max<T>(a, 0) + std::log1p(std::exp(-std::abs(a))); }>},
          {"Sign", unary<T, [](T a) { return a == 0          ? 0
                                             : std::isnan(a) ? a
                                                             : std::copysign(T{1}, a); }>},
          {"IsNaN", unary<T, [](T a) { return std::isnan(a); }>},
          {"IsInf", is_infinite<T>},
      });
}

}  // namespace

MapFunction find_scalar_map(std::string_view name, DType dtype) {
  MapFunction function = nullptr;
  visit_builtin(dtype, [&]<class T>(T tag) {
    function = find_own(name, tag);
    if (!function) function = find_common<T>(name);
  });
  return function;
}

MapFunction find_power(DType base, DType exponent) {
  MapFunction function = nullptr;
  visit_among<float, double, int32_t, int64_t>(base, [&]<class Base>(Base) {
    visit_numeric(exponent, [&]<class Exponent>(Exponent) { function = powers<Base, Exponent>; });
  });
  return function;
}

MapFunction find_cast(DType from, DType to) {
  if (from == DType::Float32 && is_half(to))
    return to == DType::Float16 ? find_vector_map("ToFloat16") : unary<float, to_bfloat16>;
  if (is_half(from) && to == DType::Float32)
    return find_vector_map(from == DType::Float16 ? "FromFloat16" : "FromBFloat16");
  if (from == DType::Int32 && to == DType::Float32) return find_vector_map("FromInt32");
  MapFunction function = nullptr;
  visit_builtin(from, [&]<class From>(From) {
    visit_builtin(to, [&]<class To>(To) { function = unary<From, convert<From, To>>; });
  });
  return function;
}

}  // namespace skewline::cpu
