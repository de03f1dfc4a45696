#include "backends/weight_store.h"

#include <map>
#include <mutex>

#include "base/fail.h"
#include "base/memory.h"
#include "ir/tensor_storage.h"

namespace skewline {

static_assert(std::has_unique_object_representations_v<WeightLayout>);

struct WeightStore::State {
  using Key = std::pair<uintptr_t, WeightLayout>;

  static Key key_of(const Tensor& weight, const WeightLayout& layout) {
    return {reinterpret_cast<uintptr_t>(TensorStorage::identity(weight)), layout};
  }

  std::mutex mutex;
  std::map<Key, std::weak_ptr<const std::byte>> index;
  std::vector<std::pair<Tensor, std::shared_ptr<const std::byte>>> adopted;
};

struct WeightStore::Packing {
  ~Packing() {
    const std::shared_ptr<State> state = store.lock();
    if (!state) return;
    const std::scoped_lock lock(state->mutex);
    if (const auto found = state->index.find(key); found != state->index.end() && found->second.expired())
      state->index.erase(found);
  }

  std::weak_ptr<State> store;
  State::Key key;
  /// While this lives, no other tensor can have the identity in the key.
  Tensor weight;
  Buffer bytes;
};

WeightStore::WeightStore() : state_(std::make_shared<State>()) {}

PackedWeight WeightStore::find_or_pack(const Tensor& weight, const WeightLayout& layout, Pack pack) const {
  const State::Key key = State::key_of(weight, layout);
  {
    const std::scoped_lock lock(state_->mutex);
    if (const auto found = state_->index.find(key); found != state_->index.end()) {
      if (std::shared_ptr<const std::byte> bytes = found->second.lock()) return {layout, std::move(bytes)};
    }
  }
  const Tensor elements = TensorStorage::transient(weight);
  const auto packing = std::make_shared<Packing>(state_, key, weight, Buffer(layout.size));
  pack(elements, packing->bytes.data());
  TensorStorage::release_pages(elements);

  const std::shared_ptr<const std::byte> bytes(packing, packing->bytes.data());
  const std::scoped_lock lock(state_->mutex);
  state_->index[key] = bytes;
  return {layout, bytes};
}

std::vector<PackedWeight> WeightStore::packings_of(const Tensor& weight) const {
  std::vector<PackedWeight> packings;
  const State::Key first = State::key_of(weight, {});
  const std::scoped_lock lock(state_->mutex);
  for (auto entry = state_->index.lower_bound(first);
       entry != state_->index.end() && entry->first.first == first.first; ++entry) {
    if (std::shared_ptr<const std::byte> bytes = entry->second.lock())
      packings.push_back({entry->first.second, std::move(bytes)});
  }
  return packings;
}

void WeightStore::adopt(const Tensor& weight, const WeightLayout& layout, std::span<const std::byte> bytes,
                        std::shared_ptr<const void> owner) const {
  if (bytes.size() != layout.size)
    fail("a packed weight has {} bytes, but its layout takes {}", bytes.size(), layout.size);
  if (reinterpret_cast<uintptr_t>(bytes.data()) % kCacheLine != 0)
    fail("a packed weight does not start at a multiple of {} bytes", kCacheLine);
  const std::shared_ptr<const std::byte> kept(bytes.data(), [owner = std::move(owner)](const std::byte*) {});
  const std::scoped_lock lock(state_->mutex);
  state_->index[State::key_of(weight, layout)] = state_->adopted.emplace_back(weight, kept).second;
}

}  // namespace skewline
