#include <cmath>
#include <numeric>

#include "backends/cpu/dynamic/dynamic_kernel.h"
#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/program/charged_tensor.h"
#include "base/fail.h"
#include "ops/axes.h"

// Kernels that keep some elements or slices of a tensor.
namespace skewline::cpu {
namespace {

/// Booleans are read as bytes, since a caller's may be any byte.
template <class Visit>
void visit_elements(const Tensor& tensor, Visit visit) {
  visit_numeric(tensor.dtype() == DType::Bool ? DType::UInt8 : tensor.dtype(), [&]<class T>(T) {
    visit(std::span(static_cast<const T*>(TensorStorage::aligned(tensor)), tensor.size()));
  });
}

// A scalar has no coordinates.
std::vector<Tensor> non_zero(const Node&, std::span<const Tensor> inputs, Device& device) {
  const Sizes& sizes = inputs[0].shape();
  const int64_t last = std::ssize(sizes) - 1;
  Tensor result;
  visit_elements(inputs[0], [&](auto elements) {
    const int64_t count = std::ranges::count_if(elements, [](auto x) { return x != 0; });
    result = charged_tensor(DType::Int64, {last + 1, count}, device.budget());
    if (result.size() == 0) return;
    const std::span<int64_t> coordinates = result.mutable_data<int64_t>();
    const std::span<int64_t> places = coordinates.last(count);
    // Each place is written, and kept only if it counts, since a branch on the data is often mispredicted.
    for (int64_t place = 0, column = 0; column < count; ++place) {
      places[column] = place;
      column += elements[place] != 0 ? 1 : 0;
    }
    for (int64_t axis = last; axis > 0; --axis) {
      for (int64_t column = axis * count; column < (axis + 1) * count; ++column) {
        coordinates[column - count] = coordinates[column] / sizes[axis];
        coordinates[column] %= sizes[axis];
      }
    }
  });
  return {result};
}

/// A tensor as slices along the node's axis, or as its elements if the node has none.
struct Slices {
  Slices(const Node& node, const Tensor& tensor) : data(tensor), sizes(tensor.shape()) {
    if (const auto* given = node.attributes.find<int64_t>("axis"))
      axis = resolve_axis(*given, std::ssize(sizes));
    else
      sizes = {tensor.size()};
    outer = volume(sizes, 0, axis);
    count = sizes[axis];
    inner = volume(sizes, axis + 1);
  }

  Tensor take(std::span<const int64_t> places, Device& device) const {
    Sizes kept = sizes;
    kept[axis] = std::ssize(places);
    Tensor result = charged_tensor(data.dtype(), kept, device.budget());
    const size_t length = inner * element_size(data.dtype());
    const std::byte* from = data.bytes().data();
    std::byte* to = result.mutable_bytes().data();
    for (int64_t block = 0; block < outer && result.size() > 0; ++block) {
      for (const int64_t place : places)
        to = std::copy_n(from + (block * count + place) * length, length, to);
    }
    return result;
  }

  const Tensor& data;
  Sizes sizes;
  int64_t axis = 0;
  int64_t outer;
  int64_t count;
  int64_t inner;
};

Tensor index_list(int64_t count, Device& device) {
  return charged_tensor(DType::Int64, {count}, device.budget());
}

std::vector<Tensor> compress(const Node& node, std::span<const Tensor> inputs, Device& device) {
  const Slices slices(node, inputs[0]);
  if (inputs[1].shape().size() != 1) fail("its condition has {} axes, not one", inputs[1].shape().size());
  const Tensor chosen = non_zero(node, inputs.subspan(1), device)[0];
  const std::span<const int64_t> places = chosen.data<int64_t>();
  return {slices.take({places.begin(), std::ranges::lower_bound(places, slices.count)}, device)};
}

/// Negative if slice `a` comes before `b`. All NaNs are equal, and come last.
template <class T>
int compare_slices(const Slices& slices, std::span<const T> elements, int64_t a, int64_t b) {
  const auto precedes = [](T x, T y) {
    return x < y || (std::isnan(static_cast<double>(y)) && !std::isnan(static_cast<double>(x)));
  };
  for (int64_t index = 0; index < slices.outer * slices.inner; ++index) {
    const int64_t first = index / slices.inner * slices.count * slices.inner + index % slices.inner;
    const T x = elements[first + a * slices.inner];
    const T y = elements[first + b * slices.inner];
    if (precedes(x, y)) return -1;
    if (precedes(y, x)) return 1;
  }
  return 0;
}

std::vector<Tensor> unique(const Node& node, std::span<const Tensor> inputs, Device& device) {
  const Slices slices(node, inputs[0]);
  Tensor order = index_list(slices.count, device);
  const std::span<int64_t> places = order.mutable_data<int64_t>();
  std::iota(places.begin(), places.end(), 0);
  std::function<bool(int64_t, int64_t)> precedes;
  visit_elements(inputs[0], [&](auto elements) {
    precedes = [&slices, elements](int64_t a, int64_t b) {
      return compare_slices(slices, elements, a, b) < 0;
    };
  });
  std::ranges::stable_sort(places, std::cref(precedes));
  // The places of equal slices, each in their own order.
  std::vector<std::span<int64_t>> groups;
  for (auto first = places.begin(); first != places.end(); first += std::ssize(groups.back()))
    groups.emplace_back(first, std::upper_bound(first, places.end(), *first, std::cref(precedes)));
  if (node.attributes.integer("sorted", 1) == 0)
    std::ranges::sort(groups, {}, [](auto group) { return group[0]; });

  Tensor firsts = index_list(std::ssize(groups), device);
  Tensor inverse = index_list(slices.count, device);
  Tensor counts = index_list(std::ssize(groups), device);
  for (int64_t group = 0; group < std::ssize(groups); ++group) {
    firsts.mutable_data<int64_t>()[group] = groups[group].front();
    counts.mutable_data<int64_t>()[group] = std::ssize(groups[group]);
    for (const int64_t place : groups[group]) inverse.mutable_data<int64_t>()[place] = group;
  }
  return {slices.take(firsts.data<int64_t>(), device), firsts, inverse, counts};
}

bool has_ordered_data(const Node& node) {
  return has_numeric_data(node) || node.input(0)->dtype == DType::Bool;
}

}  // namespace

std::vector<DynamicKernel> filter_kernels() {
  return {{"NonZero", has_ordered_data, non_zero},
          {"Compress", [](const Node&) { return true; }, compress},
          {"Unique", has_ordered_data, unique}};
}

}  // namespace skewline::cpu
