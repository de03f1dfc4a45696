#include "backends/cpu/program/spare_buffers.h"

#include "ir/tensor_storage.h"

namespace skewline::cpu {

struct SpareBuffers::Loan {
  ~Loan() {
    const std::scoped_lock lock(shelf->mutex);
    *std::ranges::find(*spares, nullptr, &Buffer::data) = std::move(buffer);
  }

  std::shared_ptr<Shelf> shelf;
  /// It has an empty place for each loan.
  std::vector<Buffer>* spares;
  Buffer buffer{};
};

Tensor SpareBuffers::take(int key, DType dtype, const Sizes& sizes) {
  std::unique_lock lock(shelf_->mutex);
  std::vector<Buffer>& spares = shelf_->buffers[key];
  const auto spare =
      std::ranges::find_if(spares, [](const Buffer& buffer) { return buffer.data() != nullptr; });
  Buffer buffer = std::exchange(spare == spares.end() ? spares.emplace_back() : *spare, {});
  lock.unlock();
  const auto loan = std::make_shared<Loan>(shelf_, &spares, std::move(buffer));
  loan->buffer.reserve(byte_count(dtype, element_count(sizes)));
  return Tensor::view(dtype, sizes, loan->buffer.data(), loan);
}

}  // namespace skewline::cpu
