#include "tools/differences.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ir/facts.h"

namespace skewline {
namespace {

/// The size of the larger elements, leaving out those that stand apart: a few huge ones, or many that a mask
/// has made nearly equal.
double typical_size(std::vector<double> sizes) {
  constexpr double kOverMedian = 8;
  constexpr double kNearly = 0.01;
  constexpr int64_t kMostMasks = 8;
  std::erase_if(sizes, [](double size) { return size == 0 || !std::isfinite(size); });
  std::ranges::sort(sizes);
  for (auto end = sizes.end(); end != sizes.begin();) {
    const double median = sizes[(end - sizes.begin() - 1) / 2];
    const auto first_alike = std::lower_bound(sizes.begin(), end, median * (1 - kNearly));
    const int64_t alike = std::upper_bound(first_alike, end, median * (1 + kNearly)) - first_alike;
    if (alike == 1 || alike * kMostMasks < end - sizes.begin())
      return std::min(end[-1], kOverMedian * median);
    end = first_alike;
  }
  return 0;
}

/// Rewrites reorder sums, and a sum that cancels keeps the error of its terms. So an element cannot be held
/// to its own size, and the terms are taken to be like the elements around it.
class Scales {
 public:
  Scales(const std::vector<double>& elements, const Sizes& shape) : elements_(elements), shape_(shape) {
    for (const double element : elements) {
      if (std::isfinite(element)) least_ = std::max(least_, std::min(std::abs(element), 1.0));
    }
  }

  /// What needs no look at the others.
  double at_least(size_t index) const { return std::max(least_, std::abs(elements_[index])); }

  /// The least among the whole tensor and its slices through the element, so that a column of scores is not
  /// judged by the coordinates beside it.
  double around(size_t index) {
    constexpr int64_t kShortestSlice = 16;
    double scale = of_slice(1, 1, 0);
    int64_t stride = std::ssize(elements_);
    for (const int64_t size : shape_) {
      stride /= size;
      if (size > 1 && std::ssize(elements_) / size >= kShortestSlice)
        scale = std::min(scale, of_slice(stride, size, static_cast<int64_t>(index) / stride % size));
    }
    return scale;
  }

 private:
  double of_slice(int64_t stride, int64_t size, int64_t position) {
    const auto [entry, is_new] = slices_.try_emplace({stride, size, position});
    if (!is_new) return entry->second;
    std::vector<double> sizes;
    for (int64_t start = position * stride; start < std::ssize(elements_); start += stride * size) {
      for (int64_t index = start; index < start + stride; ++index)
        sizes.push_back(std::abs(elements_[index]));
    }
    return entry->second = typical_size(std::move(sizes));
  }

  const std::vector<double>& elements_;
  const Sizes& shape_;
  /// Beside elements of size 1, much smaller ones may be nothing but rounding.
  double least_ = 0;
  std::map<std::array<int64_t, 3>, double> slices_;
};

double usual_share(DType dtype) {
  return dtype == DType::Float64 ? 1e-9 : dtype == DType::Float32 ? 1e-4 : 1e-2;
}

std::string how_tensors_differ(const Tensor& a, const Tensor& b, const Tolerance& tolerance) {
  const auto type = [](const Tensor& t) { return Type{t.dtype(), shape_from(t.shape())}.to_string(); };
  if (type(a) != type(b)) return text("it is {} in the first model and {} in the second", type(a), type(b));
  if (identical(a, b)) return "";
  const auto left = numbers_of(a);
  const auto right = numbers_of(b);
  if (!left) return "its elements are not the same";
  const double share =
      is_float(a.dtype()) ? tolerance.share.value_or(usual_share(a.dtype())) * tolerance.slack : 0;
  Scales scales(*left, a.shape());
  for (size_t i = 0; i < left->size(); ++i) {
    const double x = (*left)[i];
    const double y = (*right)[i];
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    const double gap = std::abs(x - y);
    if (!std::isfinite(gap) || (gap > share * scales.at_least(i) && gap > share * scales.around(i)))
      return text("element {} is {:.7g} in the first model and {:.7g} in the second", i, x, y);
  }
  return is_float(a.dtype()) ? "" : "its elements are not the same";
}

}  // namespace

std::string how_they_differ(const Datum& a, const Datum& b, const Tolerance& tolerance) {
  if (a.kind() != b.kind() || a.items().size() != b.items().size())
    return "it is not of the same kind or length";
  if (a.kind() == Datum::Kind::Tensor) return how_tensors_differ(a.tensor(), b.tensor(), tolerance);
  for (size_t index = 0; index < a.items().size(); ++index) {
    if (const std::string how = how_they_differ(a.items()[index], b.items()[index], tolerance); !how.empty())
      return text("in item {}, {}", index, how);
  }
  return "";
}

bool is_telling(const Datum& datum) {
  if (datum.kind() != Datum::Kind::Tensor)
    return datum.items().empty() || std::ranges::any_of(datum.items(), is_telling);
  if (!is_float(datum.tensor().dtype())) return datum.tensor().size() > 0;
  return std::ranges::any_of(numbers_of(datum.tensor()).value(), [](double x) { return std::isfinite(x); });
}

}  // namespace skewline
