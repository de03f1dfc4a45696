#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/op_info.h"

// How operators choose axes and ranges. Inference, rules and kernels all ask here, so they agree.
namespace skewline {

/// From 0. Throws if it is out of range.
int64_t resolve_axis(int64_t axis, int64_t rank);

/// From `first` to before `end`.
Ints axes_between(int64_t first, int64_t end);

/// Which of `rank` axes are listed. Throws if one is out of range or listed twice.
std::vector<bool> axis_mask(const Ints& axes, int64_t rank);

Shape broadcast_shapes(std::span<const Dim> a, std::span<const Dim> b);

/// Whether broadcasting `from` against `to` provably gives `to`.
bool broadcasts_into(const Type& from, const Type& to);

/// A Transpose's `perm`, checked, with the default filled in. Nothing if that needs a rank that is not known.
std::optional<Ints> permutation_of(const OpView& transpose);
Ints inverse_permutation(const Ints& permutation);
/// The permutation that moves the second axis to the end.
Ints channels_last_order(int64_t rank);

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Ints& permutation) {
  std::vector<T> result;
  result.reserve(permutation.size());
  for (const int64_t axis : permutation) result.push_back(items[axis]);
  return result;
}

struct SliceRange {
  Dim start;
  Dim count;
  int64_t step = 1;
};

/// What a Slice takes from every axis of its input. Nothing if the rank, axes or steps are not known.
std::optional<std::vector<SliceRange>> slice_ranges(const OpView& slice);

/// Which axes a reduction combines. Nothing if the rank or the axes are not known.
std::optional<std::vector<bool>> reduced_axes(const OpView& reduction);

/// The padding before every axis, then after every axis. Nothing if it is not known.
std::optional<std::vector<Dim>> pad_amounts(const OpView& pad);

/// The first axis that a Softmax or LogSoftmax works along, and one past the last. The rank must be known.
std::pair<int64_t, int64_t> softmax_axes(const OpView& softmax);

/// The axes from `first` to before `second` that a Shape lists.
std::pair<int64_t, int64_t> listed_axes(const Node& shape, int64_t rank);

}  // namespace skewline
