#include "backends/cpu/dynamic/dynamic_kernel.h"
#include "backends/cpu/movement/picking.h"
#include "backends/cpu/movement/strided_copy.h"
#include "backends/cpu/program/charged_tensor.h"
#include "base/fail.h"
#include "ir/dtype.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

std::vector<Tensor> slice_directly(const Node& node, std::span<const Tensor> inputs, Device& device) {
  const Tensor& data = inputs[0];
  const auto ranges = slice_ranges(TensorOperands(node, inputs).view());
  const auto is_known = [](const SliceRange& range) {
    return range.start.is_constant() && range.count.is_constant();
  };
  if (!ranges || !std::ranges::all_of(*ranges, is_known))
    fail("its starts, ends, axes and steps are no short lists");

  Sizes sizes;
  for (const SliceRange& range : *ranges) sizes.push_back(range.count.value());
  Tensor result = charged_tensor(data.dtype(), sizes, device.budget());
  if (result.size() > 0) {
    StridedCopy(sizes, sliced(dense_strides(data.shape()), *ranges), {dense_strides(sizes)},
                element_size(data.dtype()))
        .run(data.bytes().data(), result.mutable_bytes().data(), device.pool());
  }
  return {std::move(result)};
}

}  // namespace

const DynamicKernel& unplanned_slice() {
  static constexpr DynamicKernel kKernel{"Slice", nullptr, slice_directly};
  return kKernel;
}

}  // namespace skewline::cpu
