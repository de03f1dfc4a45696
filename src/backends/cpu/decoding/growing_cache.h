#pragma once

#include <array>

#include "backends/cpu/decoding/page_store.h"
#include "device/thread_pool.h"

namespace skewline::cpu {

/// The keys and values that one attention leaves for the next request. To all others they are two lazy
/// tensors. A cache that continues those shares their pages, and appends to the last unless another has come
/// first. So nothing that an earlier cache holds ever changes, and a failed request can be taken back.
class GrowingCache {
 public:
  /// Takes the first `pasts[i]` positions of each sequence from tensors of [sequences, heads, positions,
  /// width], and makes room for `tokens` more. One that nothing will continue may have its pages in
  /// `scratch`.
  GrowingCache(const PageLayout& layout, const Tensor& keys, const Tensor& values,
               std::span<const int64_t> pasts, int64_t tokens, ThreadPool& pool, float* scratch = nullptr);

  std::span<float* const> pages(size_t sequence) const { return sequences_[sequence].places; }

  /// The keys and the values, once the new tokens are in. They are padded with zeros to so many positions.
  static std::array<Tensor, 2> tensors_of(const std::shared_ptr<const GrowingCache>& cache,
                                          int64_t positions);

  /// Writes one head of the same. `index` counts the heads of all sequences.
  void copy_head(bool is_keys, int64_t index, int64_t positions, float* tensor, int64_t first_page = 0) const;

 private:
  struct Page;
  class Half;
  struct Sequence {
    int64_t length = 0;
    std::vector<std::shared_ptr<Page>> pages{};
    std::vector<float*> places{};
  };

  static std::shared_ptr<const GrowingCache> behind(const Tensor& keys, const Tensor& values);
  void share_pages(Sequence& sequence, const Sequence& earlier, int64_t past) const;
  void add_pages(Sequence& sequence, int64_t past, float*& scratch) const;
  void read_past(const Tensor& keys, const Tensor& values, std::span<const int64_t> pasts, ThreadPool& pool);

  PageLayout layout_;
  std::vector<Sequence> sequences_;
};

}  // namespace skewline::cpu
