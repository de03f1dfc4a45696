#include "backends/cpu/program/buffer_pool.h"

#include "ir/tensor_storage.h"

namespace skewline::cpu {

struct BufferPool::Lease {
  ~Lease() {
    const std::scoped_lock lock(free_lists->mutex);
    *std::ranges::find(*spares, nullptr, &ChargedBuffer::data) = std::move(buffer);
  }

  std::shared_ptr<FreeLists> free_lists;
  /// It has an empty place for each lease.
  std::vector<ChargedBuffer>* spares;
  ChargedBuffer buffer{};
};

Tensor BufferPool::take(int key, DType dtype, const Sizes& sizes,
                        const std::shared_ptr<MemoryBudget>& budget) {
  std::unique_lock lock(free_lists_->mutex);
  std::vector<ChargedBuffer>& spares = free_lists_->buffers[key];
  const auto spare =
      std::ranges::find_if(spares, [](const ChargedBuffer& buffer) { return buffer.data() != nullptr; });
  ChargedBuffer buffer = std::exchange(spare == spares.end() ? spares.emplace_back() : *spare, {});
  lock.unlock();
  const auto lease = std::make_shared<Lease>(free_lists_, &spares, std::move(buffer));
  lease->buffer.reserve(byte_count(dtype, element_count(sizes)), budget);
  return Tensor::view(dtype, sizes, lease->buffer.data(), lease);
}

}  // namespace skewline::cpu
