#include "backends/cpu/elementwise/scalar_maps.h"

#include <cmath>
#include <functional>
#include <limits>

#include "base/fail.h"
#include "ir/dtype.h"

namespace skewline::cpu {
namespace {

/// A bool from outside may be any byte, so it is read and written as one.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <class T>
T element(const Stream& stream, size_t index) {
  return static_cast<T>(*stream.at<Stored<T>>(index));
}

template <class T, auto function>
void unary(const MapArguments& a) {
  auto* out = static_cast<Stored<decltype(function(T{}))>*>(a.out);
  for (size_t i = 0; i < a.count; ++i) out[i] = function(element<T>(a.in[0], i));
}

template <class T, auto function>
void binary(const MapArguments& a) {
  auto* out = static_cast<Stored<decltype(function(T{}, T{}))>*>(a.out);
  for (size_t i = 0; i < a.count; ++i) out[i] = function(element<T>(a.in[0], i), element<T>(a.in[1], i));
}

template <class T>
void where(const MapArguments& a) {
  for (size_t i = 0; i < a.count; ++i)
    static_cast<Stored<T>*>(a.out)[i] = element<T>(a.in[element<bool>(a.in[0], i) ? 1 : 2], i);
}

/// Integers wrap around, as in NumPy.
template <class T, class Operation>
T wrapping(T a, T b) {
  return static_cast<T>(Operation()(static_cast<uint64_t>(a), static_cast<uint64_t>(b)));
}

template <class T>
T quotient(T a, T b) {
  if (b == 0) fail("integer division by zero");
  return b == -1 ? wrapping<T, std::minus<>>(0, a) : a / b;
}

template <class T>
T truncated_remainder(T a, T b) {
  return wrapping<T, std::minus<>>(a, wrapping<T, std::multiplies<>>(quotient(a, b), b));
}

template <class T>
T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

/// ONNX leaves floats that do not fit undefined. These give what x86 does, without undefined behaviour here.
template <class From, class To>
To convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr Wide kLeast = std::numeric_limits<Wide>::min();
    return static_cast<To>(std::abs(x) < -static_cast<From>(kLeast) ? static_cast<Wide>(x) : kLeast);
  } else {
    return static_cast<To>(x);
  }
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

template <class T>
MapFunction find_own(std::string_view name, T) {
  return look_up(name, {
                           {"Add", binary<T, wrapping<T, std::plus<>>>},
                           {"Sub", binary<T, wrapping<T, std::minus<>>>},
                           {"Mul", binary<T, wrapping<T, std::multiplies<>>>},
                           {"Div", binary<T, quotient<T>>},
                           {"Mod", binary<T, floored_remainder<T>>},
                           {"FMod", binary<T, truncated_remainder<T>>},
                           {"Max", binary<T, [](T a, T b) { return std::max(a, b); }>},
                           {"Min", binary<T, [](T a, T b) { return std::min(a, b); }>},
                           {"Neg", unary<T, [](T a) { return quotient<T>(a, -1); }>},
                           {"Abs", unary<T, [](T a) { return quotient<T>(a, a < 0 ? -1 : 1); }>},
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

MapFunction find_own(std::string_view name, float) {
  return look_up(
      name,
      {
          {"Pow", binary<float, [](float a, float b) { return std::pow(a, b); }>},
          {"FMod", binary<float, [](float a, float b) { return std::fmod(a, b); }>},
          {"Log", unary<float, [](float a) { return std::log(a); }>},
          {"Sin", unary<float, [](float a) { return std::sin(a); }>},
          {"Cos", unary<float, [](float a) { return std::cos(a); }>},
          {"Floor", unary<float, [](float a) { return std::floor(a); }>},
          {"Ceil", unary<float, [](float a) { return std::ceil(a); }>},
          {"Round", unary<float, [](float a) { return std::nearbyint(a); }>},
          {"Softplus",
           unary<float, [](float a) { return std::max(a, 0.0F) + std::log1p(std::exp(-std::abs(a))); }>},
          {"IsNaN", unary<float, [](float a) { return std::isnan(a); }>},
      });
}

template <class Visit>
void visit_castable(DType dtype, Visit visit) {
  visit_among<float, double, bool, int8_t, uint8_t, int32_t, int64_t>(dtype, visit);
}

}  // namespace

MapFunction find_scalar_map(std::string_view name, DType dtype) {
  MapFunction function = nullptr;
  visit_among<float, bool, int32_t, int64_t>(dtype, [&]<class T>(T tag) {
    function = find_own(name, tag);
    if (!function) function = find_common<T>(name);
  });
  return function;
}

MapFunction find_cast(DType from, DType to) {
  MapFunction function = nullptr;
  visit_castable(from, [&]<class From>(From) {
    visit_castable(to, [&]<class To>(To) { function = unary<From, convert<From, To>>; });
  });
  return function;
}

}  // namespace skewline::cpu
