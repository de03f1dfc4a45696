#include "backends/cpu/kernels/kernel_weights.h"

#include "ir/tensor_storage.h"

namespace skewline::cpu {

const PackedWeight& KernelWeights::add(const Tensor& weight, const WeightLayout& layout,
                                       WeightStore::Pack pack) {
  expect(weight, layout.size);
  return packed_.emplace_back(store_ ? store_->find_or_pack(weight, layout, pack) : PackedWeight{layout});
}

void KernelWeights::expect(const Tensor& weight, size_t bytes) {
  sources_.push_back(TensorStorage::identity(weight));
  packed_bytes_ += bytes;
}

const PackedWeight& KernelWeights::find_or_add(const Tensor& weight, const WeightLayout& layout,
                                               WeightStore::Pack pack) {
  const auto found = std::ranges::find(packed_, layout, &PackedWeight::layout);
  return found == packed_.end() ? packed_.emplace_back(store_->find_or_pack(weight, layout, pack)) : *found;
}

bool KernelWeights::packs(const Tensor& weight) const {
  return std::ranges::count(sources_, TensorStorage::identity(weight)) > 0;
}

}  // namespace skewline::cpu
