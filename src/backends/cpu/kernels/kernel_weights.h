#pragma once

#include <vector>

#include "backends/weight_store.h"
#include "device/thread_pool.h"

namespace skewline::cpu {

/// The packed weights of one node. Its kernel adds them as it is loaded, and its thunks read them by
/// position.
class KernelWeights {
 public:
  /// Packs on the `pool`. With no store it packs nothing, and only learns what packing would take.
  KernelWeights(const WeightStore* store, ThreadPool& pool) : store_(store), pool_(&pool) {}

  ThreadPool& pool() const { return *pool_; }
  const PackedWeight& operator[](size_t position) const { return packed_[position]; }

  const PackedWeight& add(const Tensor& weight, const WeightLayout& layout, WeightStore::Pack pack);

  /// These two serve a kernel with one weight, whose layout depends on the input shapes. It tells the size
  /// that it expects when it is loaded, and packs when it runs.
  void expect(const Tensor& weight, size_t bytes);
  const PackedWeight& find_or_add(const Tensor& weight, const WeightLayout& layout, WeightStore::Pack pack);

  size_t packed_bytes() const { return packed_bytes_; }
  bool packs(const Tensor& weight) const;

 private:
  const WeightStore* store_;
  ThreadPool* pool_;
  std::vector<PackedWeight> packed_;
  std::vector<const void*> sources_;
  size_t packed_bytes_ = 0;
};

}  // namespace skewline::cpu
