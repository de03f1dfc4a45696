#include "backends/cpu/reduction/scalar_reduction.h"

#include <cmath>
#include <limits>

#include "backends/cpu/kernels/element_types.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// No sum of the integers of a tensor overflows this.
__extension__ using Exact = __int128;

/// The input as runs of neighbouring axes that are all reduced or all kept, innermost first.
struct Runs {
  Runs(const Sizes& input, const std::vector<bool>& reduced) {
    for (size_t axis = input.size(); axis-- > 0;) {
      if (input[axis] == 1) continue;
      if (sizes.empty() || (strides.back() == 0) != reduced[axis]) {
        sizes.push_back(1);
        strides.push_back(reduced[axis] ? 0 : result_count);
      }
      sizes.back() *= input[axis];
      if (!reduced[axis]) result_count *= input[axis];
    }
    if (sizes.empty()) sizes = strides = {1};
  }

  Sizes sizes;
  /// In the result.
  Sizes strides;
  int64_t result_count = 1;
};

template <class Total, class T, class Combine>
std::vector<Total> fold(const Runs& runs, const T* data, Total start, Combine combine) {
  std::vector<Total> totals(runs.result_count, start);
  const int64_t length = runs.sizes[0];
  for (int64_t row = 0, rows = length == 0 ? 0 : volume(runs.sizes, 1); row < rows; ++row, data += length) {
    Total* out = totals.data();
    for (int64_t axis = 1, rest = row; axis < std::ssize(runs.sizes); rest /= runs.sizes[axis++])
      out += rest % runs.sizes[axis] * runs.strides[axis];
    for (int64_t i = 0; i < length; ++i, out += runs.strides[0])
      *out = combine(*out, static_cast<Total>(data[i]));
  }
  return totals;
}

enum class Kind : uint8_t { Sum, Mean, Product, Max, Min };

/// Floats are combined in float64. Sums and products of integers wrap around, but their mean is exact.
template <class T>
void reduce(Kind kind, const Runs& runs, const T* data, T* out) {
  using Limits = std::numeric_limits<T>;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  using Wide = std::conditional_t<std::is_integral_v<T>, Exact, double>;
  const auto store = [&](const auto& totals) {
    std::ranges::transform(totals, out, [](auto total) { return static_cast<T>(total); });
  };
  const auto is_nan = [](T x) { return std::isnan(static_cast<double>(x)); };
  if (kind == Kind::Product) {
    store(fold<Wrapping>(runs, data, 1, std::multiplies()));
  } else if (kind == Kind::Max) {
    const T least = Limits::has_infinity ? -Limits::infinity() : Limits::min();
    store(fold(runs, data, least, [&](T best, T x) { return x > best || is_nan(x) ? x : best; }));
  } else if (kind == Kind::Min) {
    const T most = Limits::has_infinity ? Limits::infinity() : Limits::max();
    store(fold(runs, data, most, [&](T best, T x) { return x < best || is_nan(x) ? x : best; }));
  } else {
    std::vector<Wide> totals = fold<Wide>(runs, data, 0, std::plus());
    const int64_t count = volume(runs.sizes, 0) / runs.result_count;
    if (kind == Kind::Mean && (count > 0 || !std::is_integral_v<T>)) {
      for (Wide& total : totals) total /= static_cast<Wide>(count);
    }
    store(totals);
  }
}

Kind kind_of(const Node& node) {
  if (node.is("ReduceMax") || node.is("ReduceMin")) return node.is("ReduceMax") ? Kind::Max : Kind::Min;
  return node.is("ReduceProd") ? Kind::Product : node.is("ReduceMean") ? Kind::Mean : Kind::Sum;
}

}  // namespace

Thunk plan_scalar_reduction(const Node& node, const Shapes& shapes) {
  return [kind = kind_of(node),
          runs = Runs(shapes.sizes(node.input(0)), reduced_axes(shapes.view(node)).value()),
          dtype = node.output()->dtype, source = shapes.slot(node.input(0)),
          result = shapes.slot(node.output())](const Frame& frame) {
    // A bool from outside may be any byte.
    const bool is_bool = dtype == DType::Bool;
    visit_numeric(is_bool ? DType::UInt8 : dtype,
                  [&]<class T>(T) { reduce(kind, runs, frame.read<T>(source), frame.write<T>(result)); });
    for (int64_t i = 0; is_bool && i < runs.result_count; ++i)
      frame.write<uint8_t>(result)[i] = frame.write<uint8_t>(result)[i] != 0;
  };
}

}  // namespace skewline::cpu
