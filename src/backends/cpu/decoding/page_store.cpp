#include "backends/cpu/decoding/page_store.h"

namespace skewline::cpu {

Tensor PageStore::create(const PageLayout& layout) {
  const auto store = std::make_shared<PageStore>(layout);
  return Tensor::view(DType::UInt8, {sizeof(void*)}, static_cast<const void*>(&store->self_), store);
}

PageStore& PageStore::of(const Tensor& handle) {
  return **reinterpret_cast<PageStore* const*>(handle.bytes().data());
}

void PageStore::find(std::span<const int32_t> pages, std::vector<float*>& places) {
  constexpr size_t kSlabPages = 4;
  const std::scoped_lock lock(mutex_);
  for (const int32_t page : pages) {
    const size_t slab = static_cast<size_t>(page) / kSlabPages;
    if (slab >= slabs_.size()) slabs_.resize(slab + 1);
    if (!slabs_[slab].data()) {
      slabs_[slab] = Buffer(kSlabPages * page_floats_ * sizeof(float));
      // A tile reads past the last position, and subnormal leftovers there would slow it.
      std::fill_n(slabs_[slab].as<float>(), kSlabPages * page_floats_, 0.0F);
    }
    places.push_back(slabs_[slab].as<float>() + page % kSlabPages * page_floats_);
  }
}

}  // namespace skewline::cpu
