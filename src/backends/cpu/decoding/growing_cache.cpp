#include "backends/cpu/decoding/growing_cache.h"

#include <atomic>

#include "backends/cpu/vector/gemm.h"
#include "ir/tensor_storage.h"

namespace skewline::cpu {

struct GrowingCache::Page {
  Page(const PageLayout& layout, int64_t positions)
      : floats(layout.floats() * sizeof(float)), taken(positions) {}

  Buffer floats;
  /// Some cache has written so many positions, or is about to.
  std::atomic<int64_t> taken;
};

/// The keys or the values of a cache.
class GrowingCache::Half final : public ForeignElements {
 public:
  Half(std::shared_ptr<const GrowingCache> whole, bool has_keys, int64_t padded)
      : cache(std::move(whole)), is_keys(has_keys), positions(padded) {}

  Sizes shape() const {
    return {std::ssize(cache->sequences_), cache->layout_.heads, positions, cache->layout_.width};
  }

  void copy_to(std::span<std::byte> elements) const override {
    for (int64_t index = 0; index < std::ssize(cache->sequences_) * cache->layout_.heads; ++index)
      cache->copy_head(is_keys, index, positions, reinterpret_cast<float*>(elements.data()));
  }

  std::shared_ptr<const GrowingCache> cache;
  bool is_keys;
  int64_t positions;
};

GrowingCache::GrowingCache(const PageLayout& layout, const Tensor& keys, const Tensor& values,
                           std::span<const int64_t> pasts, int64_t tokens, ThreadPool& pool, float* scratch)
    : layout_(layout), sequences_(pasts.size()) {
  std::shared_ptr<const GrowingCache> earlier = scratch ? nullptr : behind(keys, values);
  for (size_t index = 0; earlier && index < pasts.size(); ++index) {
    if (pasts[index] > earlier->sequences_[index].length) earlier.reset();
  }
  for (size_t index = 0; Sequence& sequence : sequences_) {
    sequence.length = pasts[index] + tokens;
    if (earlier) share_pages(sequence, earlier->sequences_[index], pasts[index]);
    add_pages(sequence, pasts[index++], scratch);
  }
  if (!earlier && keys && keys.size() > 0) read_past(keys, values, pasts, pool);
}

std::shared_ptr<const GrowingCache> GrowingCache::behind(const Tensor& keys, const Tensor& values) {
  const auto half_behind = [](const Tensor& tensor, bool is_keys) -> std::shared_ptr<const GrowingCache> {
    const auto half = std::dynamic_pointer_cast<const Half>(TensorStorage::lazy_source(tensor));
    return half && half->is_keys == is_keys && half->shape() == tensor.shape() ? half->cache : nullptr;
  };
  std::shared_ptr<const GrowingCache> cache = half_behind(keys, true);
  return cache == half_behind(values, false) ? cache : nullptr;
}

void GrowingCache::share_pages(Sequence& sequence, const Sequence& earlier, int64_t past) const {
  sequence.pages.assign(earlier.pages.begin(), earlier.pages.begin() + divide_up(past, kPagePositions));
  const int64_t kept = past % kPagePositions;
  if (kept == 0) return;
  const int64_t needed = std::min(kPagePositions, kept + sequence.length - past);
  if (int64_t taken = kept; sequence.pages.back()->taken.compare_exchange_strong(taken, needed)) return;

  const float* from = sequence.pages.back()->floats.as<float>();
  sequence.pages.back() = std::make_shared<Page>(layout_, needed);
  auto* to = sequence.pages.back()->floats.as<float>();
  std::fill_n(to, layout_.floats(), 0.0F);
  for (int64_t head = 0; head < layout_.floats(); head += layout_.head_floats()) {
    const int64_t values = head + layout_.key_floats();
    for (int64_t row = head; row < values; row += kPagePositions) std::copy_n(from + row, kept, to + row);
    std::copy_n(from + values, kept * layout_.value_stride(), to + values);
  }
}

void GrowingCache::add_pages(Sequence& sequence, int64_t past, float*& scratch) const {
  sequence.places.reserve(divide_up(sequence.length, kPagePositions));
  for (const std::shared_ptr<Page>& page : sequence.pages)
    sequence.places.push_back(page->floats.as<float>());
  for (int64_t first = std::ssize(sequence.pages) * kPagePositions; first < sequence.length;
       first += kPagePositions) {
    if (!scratch)
      sequence.pages.push_back(
          std::make_shared<Page>(layout_, std::min(kPagePositions, sequence.length - first)));
    float* place = sequence.places.emplace_back(scratch ? std::exchange(scratch, scratch + layout_.floats())
                                                        : sequence.pages.back()->floats.as<float>());
    // A tile reads past the last position and the last element, and subnormal leftovers there would slow it.
    if (first + kPagePositions > past || layout_.value_stride() > layout_.width)
      std::fill_n(place, layout_.floats(), 0.0F);
  }
}

void GrowingCache::copy_head(bool is_keys, int64_t index, int64_t positions, float* tensor,
                             int64_t first_page) const {
  const int64_t width = layout_.width;
  const Sequence& sequence = sequences_[index / layout_.heads];
  float* rows = tensor + index * positions * width;
  for (int64_t first = first_page * kPagePositions; first < sequence.length; first += kPagePositions) {
    const float* head =
        sequence.places[first / kPagePositions] + index % layout_.heads * layout_.head_floats();
    const int64_t count = std::min(kPagePositions, sequence.length - first);
    if (is_keys) transpose_matrix(head, kPagePositions, width, count, rows + first * width, width);
    for (int64_t row = 0; row < count && !is_keys; ++row)
      std::copy_n(head + layout_.key_floats() + row * layout_.value_stride(), width,
                  rows + (first + row) * width);
  }
  std::fill(rows + sequence.length * width, rows + positions * width, 0.0F);
}

void GrowingCache::read_past(const Tensor& keys, const Tensor& values, std::span<const int64_t> pasts,
                             ThreadPool& pool) {
  const int64_t width = layout_.width;
  const float* all_keys = keys.data<float>().data();
  const float* all_values = values.data<float>().data();
  pool.run(std::ssize(pasts) * layout_.heads, [&](int64_t index, int) {
    const int64_t past = pasts[index / layout_.heads];
    for (int64_t first = 0; first < past; first += kPagePositions) {
      float* head = sequences_[index / layout_.heads].places[first / kPagePositions] +
                    index % layout_.heads * layout_.head_floats();
      const int64_t count = std::min(kPagePositions, past - first);
      const int64_t offset = (index * keys.shape()[2] + first) * width;
      transpose_matrix(all_keys + offset, width, count, width, head, kPagePositions);
      for (int64_t row = 0; row < count; ++row) {
        std::copy_n(all_values + offset + row * width, width,
                    head + layout_.key_floats() + row * layout_.value_stride());
      }
    }
  });
}

std::array<Tensor, 2> GrowingCache::tensors_of(const std::shared_ptr<const GrowingCache>& cache,
                                               int64_t positions) {
  const auto tensor_of = [&](bool is_keys) {
    const auto half = std::make_shared<Half>(cache, is_keys, positions);
    return TensorStorage::lazy(DType::Float32, half->shape(), half);
  };
  return {tensor_of(true), tensor_of(false)};
}

}  // namespace skewline::cpu
