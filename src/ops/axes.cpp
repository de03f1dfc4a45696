#include "ops/axes.h"

#include <numeric>

#include "base/limits.h"
#include "base/text.h"

namespace skewline {
namespace {

/// A start or an end of a forward slice, counted from the front and clamped to [0, size].
Dim clamp_forward(const Dim& index, const Dim& size) {
  // No tensor is this long, so such an index means "to the end".
  if (index.is_constant() && index.value() >= limits::kTensorElements) return size;
  if (index.is_constant() && index.value() <= -limits::kTensorElements) return 0;
  if (index.at_least(0)) return Dim::min(index, size);
  if (Dim(-1).at_least(index)) return size - Dim::min(index * -1, size);
  return Dim::unknown();
}

SliceRange forward_range(const Dim& start, const Dim& end, int64_t step, const Dim& size) {
  const Dim first = clamp_forward(start, size);
  const Dim last = clamp_forward(end, size);
  const Dim length = last.at_least(first) ? last - first : last - Dim::min(first, last);
  if (length.is_constant()) return {first, length.value() == 0 ? 0 : (length.value() - 1) / step + 1, step};
  return {first,
          step > limits::kTensorElements ? Dim::unknown() : Dim::floor_divide(length + (step - 1), step),
          step};
}

SliceRange backward_range(const Dim& start, const Dim& end, int64_t step, const Dim& size) {
  if (!start.is_constant() || !end.is_constant()) return {Dim::unknown(), Dim::unknown(), step};
  if (!size.is_constant()) {
    const bool reverses_all = step == -1 && start.value() == -1 && end.value() <= -limits::kTensorElements;
    return {size - 1, reverses_all ? size : Dim::unknown(), step};
  }
  const int64_t length = size.value();
  if (length == 0) return {0, 0, step};
  const auto from_front = [&](int64_t index) { return index < 0 ? index + length : index; };
  const int64_t first = std::clamp<int64_t>(from_front(start.value()), 0, length - 1);
  const int64_t last = std::clamp<int64_t>(from_front(end.value()), -1, length - 1);
  return {first, first > last ? (last - first + 1) / step + 1 : 0, step};
}

Ints first_axes(size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints axes_between(int64_t first, int64_t end) {
  Ints axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::vector<bool> axis_mask(const Ints& axes, int64_t rank) {
  std::vector<bool> mask(rank);
  for (const int64_t axis : axes) {
    if (mask[resolve_axis(axis, rank)]) fail("axes [{}] name an axis twice", join(axes));
    mask[resolve_axis(axis, rank)] = true;
  }
  return mask;
}

Shape broadcast_shapes(std::span<const Dim> a, std::span<const Dim> b) try {
  const std::span<const Dim> longer = a.size() >= b.size() ? a : b;
  const std::span<const Dim> shorter = a.size() >= b.size() ? b : a;
  Shape result(longer.begin(), longer.end());
  const size_t lead = longer.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis)
    result[lead + axis] = Dim::broadcast(longer[lead + axis], shorter[axis]);
  return result;
} catch (const Error&) {
  fail("shapes {} and {} cannot be broadcast", to_string(a), to_string(b));
}

bool broadcasts_into(const Type& from, const Type& to) {
  if (from.rank() == 0) return true;
  if (!from.shape || !to.shape || from.rank() > to.rank()) return false;
  for (int axis = -from.rank(); axis < 0; ++axis) {
    if (from.dim(axis) != 1 && from.dim(axis) != to.dim(axis)) return false;
  }
  return true;
}

std::optional<Ints> permutation_of(const OpView& transpose) {
  const int rank = transpose[0].rank();
  if (const auto* listed = transpose.node.attributes.find<Ints>("perm")) {
    const bool is_valid = listed->size() <= limits::kRank &&
                          std::ranges::is_permutation(*listed, first_axes(rank < 0 ? listed->size() : rank));
    if (!is_valid) fail("[{}] is no permutation of the axes of {}", join(*listed), transpose[0].to_string());
    return *listed;
  }
  if (rank < 0) return std::nullopt;
  Ints reversed = first_axes(rank);
  std::ranges::reverse(reversed);
  return reversed;
}

Ints channels_last_order(int64_t rank) {
  Ints order = axes_between(1, rank + 1);
  order.front() = 0;
  order.back() = 1;
  return order;
}

Ints inverse_permutation(const Ints& permutation) {
  Ints inverse(permutation.size());
  for (size_t axis = 0; axis < permutation.size(); ++axis)
    inverse[permutation[axis]] = static_cast<int64_t>(axis);
  return inverse;
}

std::optional<std::vector<SliceRange>> slice_ranges(const OpView& slice) {
  const auto starts = slice.dims("starts", 1);
  const auto ends = slice.dims("ends", 2);
  const Facts& data = slice[0];
  if (!data.shape || !starts || !ends) return std::nullopt;
  const auto axes = slice.integers("axes", 3, first_axes(starts->size()));
  const auto steps = slice.integers("", 4, Ints(starts->size(), 1));
  if (!axes || !steps) return std::nullopt;
  if (ends->size() != starts->size() || axes->size() != starts->size() || steps->size() != starts->size()) {
    fail("its starts, ends, axes and steps differ in length");
  }
  axis_mask(*axes, data.rank());
  std::vector<SliceRange> ranges;
  for (const Dim& size : *data.shape) ranges.push_back({0, size});
  for (size_t i = 0; i < axes->size(); ++i) {
    const int64_t step = (*steps)[i];
    if (step == 0) fail("a step is 0");
    SliceRange& range = ranges[resolve_axis((*axes)[i], data.rank())];
    range = (step > 0 ? forward_range : backward_range)((*starts)[i], (*ends)[i], step, range.count);
  }
  return ranges;
}

std::optional<std::vector<bool>> reduced_axes(const OpView& reduction) {
  const int rank = reduction[0].rank();
  const auto axes = reduction.integers("axes", 1);
  if (rank < 0 || !axes) return std::nullopt;
  std::vector<bool> mask(rank,
                         axes->empty() && reduction.node.attributes.integer("noop_with_empty_axes", 0) == 0);
  for (const int64_t axis : *axes) mask[resolve_axis(axis, rank)] = true;
  return mask;
}

std::optional<std::vector<Dim>> pad_amounts(const OpView& pad) {
  const int rank = pad[0].rank();
  const auto amounts = pad.dims("pads", 1);
  if (rank < 0 || !amounts) return std::nullopt;
  const auto axes = pad.integers("", 3, first_axes(rank));
  if (!axes) return std::nullopt;
  if (amounts->size() != 2 * axes->size()) fail("it has {} pads for {} axes", amounts->size(), axes->size());
  axis_mask(*axes, rank);
  std::vector<Dim> all(2 * static_cast<size_t>(rank));
  for (size_t i = 0; i < axes->size(); ++i) {
    const int64_t axis = resolve_axis((*axes)[i], rank);
    all[axis] = (*amounts)[i];
    all[axis + rank] = (*amounts)[i + axes->size()];
  }
  return all;
}

std::pair<int64_t, int64_t> softmax_axes(const OpView& softmax) {
  // Before opset 13, all axes from `axis` on count as one.
  const bool one_axis = softmax.node.version >= 13;
  const int rank = softmax[0].rank();
  const int64_t first = resolve_axis(softmax.node.attributes.integer("axis", one_axis ? -1 : 1), rank);
  return {first, one_axis ? first + 1 : rank};
}

std::pair<int64_t, int64_t> listed_axes(const Node& shape, int64_t rank) {
  const auto bound = [&](const char* name, int64_t absent) {
    const int64_t axis = shape.attributes.integer(name, absent);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return {bound("start", 0), std::max(bound("start", 0), bound("end", rank))};
}

}  // namespace skewline
