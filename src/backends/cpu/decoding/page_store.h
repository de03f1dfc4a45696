#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/memory.h"
#include "ops/decoding.h"
#include "skewline/tensor.h"

namespace skewline::cpu {

/// For each head, a page has its keys with a row for each element, and then its values with a row for each
/// position. So both are right factors of a product as they lie.
struct PageLayout {
  int64_t heads;
  int64_t width;

  /// A row of values is whole vectors on every target.
  int64_t value_stride() const { return round_up<int64_t>(width, 16); }
  int64_t key_floats() const { return width * kPagePositions; }
  int64_t head_floats() const { return key_floats() + kPagePositions * value_stride(); }
  int64_t floats() const { return heads * head_floats(); }
};

/// A model's cache of keys and values. Its client says who has which page. A layer's part of a page gets its
/// memory when a kernel first asks for it, so a process holds only those of the layers that it runs.
class PageStore {
 public:
  /// Makes a store that lives as long as its handle. As an attribute, that passes through every rewrite and
  /// plan, and it differs from that of any other store.
  static Tensor create();
  static PageStore& of(const Tensor& handle);

  /// Appends the places of these pages, which stay as they are from then on.
  void find(size_t layer, const PageLayout& layout, std::span<const int32_t> pages,
            std::vector<float*>& places);

 private:
  float* allocate(size_t floats);

  /// The elements of the handle.
  PageStore* self_ = this;
  std::mutex mutex_;
  /// By layer and page.
  std::vector<std::vector<float*>> places_;
  std::vector<Buffer> slabs_;
  /// What is left of the last.
  std::span<float> unused_;
};

}  // namespace skewline::cpu
