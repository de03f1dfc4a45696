#include "backends/cpu/decoding/page_store.h"

#include <bit>

namespace skewline::cpu {

Tensor PageStore::create() {
  const auto store = std::make_shared<PageStore>();
  return Tensor::view(DType::UInt8, {sizeof(void*)}, static_cast<const void*>(&store->self_), store);
}

PageStore& PageStore::of(const Tensor& handle) {
  return **reinterpret_cast<PageStore* const*>(handle.bytes().data());
}

/// Slabs grow until they get huge pages of memory, which spares a step thousands of misses in the TLB.
float* PageStore::allocate(size_t floats) {
  constexpr size_t kSmallestSlab = size_t{64} << 10;
  constexpr size_t kLargestSlab = size_t{8} << 20;
  if (unused_.size() < floats) {
    const size_t bytes = slabs_.empty() ? kSmallestSlab : std::min(2 * slabs_.back().size(), kLargestSlab);
    const Buffer& slab = slabs_.emplace_back(std::max(bytes, std::bit_ceil(floats * sizeof(float))));
    unused_ = {slab.as<float>(), slab.size() / sizeof(float)};
  }
  float* place = std::exchange(unused_, unused_.subspan(floats)).data();
  // A tile reads past the last position, and subnormal leftovers there would slow it.
  std::fill_n(place, floats, 0.0F);
  return place;
}

void PageStore::find(size_t layer, const PageLayout& layout, std::span<const int32_t> pages,
                     std::vector<float*>& places) {
  const std::scoped_lock lock(mutex_);
  if (layer >= places_.size()) places_.resize(layer + 1);
  std::vector<float*>& known = places_[layer];
  places.reserve(places.size() + pages.size());
  for (const int32_t page : pages) {
    if (page >= std::ssize(known)) known.resize(static_cast<size_t>(page) + 1);
    if (!known[page]) known[page] = allocate(layout.floats());
    places.push_back(known[page]);
  }
}

}  // namespace skewline::cpu
