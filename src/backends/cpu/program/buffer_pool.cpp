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

Tensor BufferPool::take_result(int key, DType dtype, const Sizes& sizes) {
  constexpr size_t kAlwaysMapped = size_t{2} << 20;
  const size_t bytes = byte_count(dtype, element_count(sizes));
  if (bytes < kAlwaysMapped) return {dtype, sizes};
  std::unique_lock lock(free_lists_->mutex);
  const auto [spares, is_first] = free_lists_->results.try_emplace(key);
  // A program may run only once, as one that folds a constant does.
  if (is_first) return {dtype, sizes};
  Buffer buffer = std::exchange(*std::ranges::max_element(spares->second, {}, &Buffer::size), {});
  lock.unlock();
  if (buffer.size() > 2 * bytes) buffer = {};
  buffer.reserve(bytes);
  return TensorStorage::borrowing(
      dtype, sizes, std::move(buffer), [key, pool = std::weak_ptr(free_lists_)](Buffer returned) {
        const std::shared_ptr<FreeLists> lists = pool.lock();
        if (!lists) return;
        const std::scoped_lock lock(lists->mutex);
        std::swap(*std::ranges::min_element(lists->results[key], {}, &Buffer::size), returned);
      });
}

}  // namespace skewline::cpu
