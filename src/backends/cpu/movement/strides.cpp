#include "backends/cpu/movement/strides.h"

#include <algorithm>

#include "ir/dtype.h"

namespace skewline::cpu {

Sizes dense_strides(const Sizes& sizes) {
  Sizes strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

Sizes broadcast_strides(const Sizes& sizes, const Sizes& strides, size_t rank) {
  Sizes broadcast(rank, 0);
  for (size_t back = 1; back <= std::min(rank, sizes.size()); ++back) {
    if (sizes[sizes.size() - back] != 1) broadcast[rank - back] = strides[sizes.size() - back];
  }
  return broadcast;
}

Sizes canonical_strides(const Sizes& sizes, Sizes strides) {
  int64_t dense = 1;
  for (size_t axis = sizes.size(); axis-- > 0; dense *= sizes[axis]) {
    if (sizes[axis] == 1) strides[axis] = dense;
  }
  return strides;
}

std::optional<Sizes> reshaped_strides(const Sizes& sizes, const Sizes& strides, const Sizes& wanted) {
  Sizes result(wanted.size());
  // From the innermost axis on, new axes are cut from a run of evenly spaced elements.
  size_t axis = sizes.size();
  int64_t run = 1;
  int64_t step = 1;
  for (size_t target = wanted.size(); target-- > 0;) {
    while (run % wanted[target] != 0) {
      if (sizes[--axis] == 1) continue;
      if (run == 1) step = strides[axis];
      if (strides[axis] != step * run) return std::nullopt;
      run *= sizes[axis];
    }
    result[target] = step;
    step *= wanted[target];
    run /= wanted[target];
  }
  return canonical_strides(wanted, std::move(result));
}

std::optional<int64_t> pitch_of(const Sizes& sizes, const Sizes& strides) {
  const int64_t width = sizes.empty() ? 1 : sizes.back();
  if (element_count(sizes) == 0) return width;
  const auto matrix = reshaped_strides(sizes, strides, {element_count(sizes) / width, width});
  return matrix && matrix->back() == 1 && matrix->front() >= width ? std::optional(matrix->front())
                                                                   : std::nullopt;
}

Sizes pitched_strides(Sizes sizes, int64_t pitch) {
  const int64_t width = std::exchange(sizes.back(), pitch);
  Sizes strides = dense_strides(sizes);
  sizes.back() = width;
  return canonical_strides(sizes, std::move(strides));
}

}  // namespace skewline::cpu
