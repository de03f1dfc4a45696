#include <atomic>
#include <mutex>

#include "base/limits.h"
#include "base/mapped_file.h"
#include "base/memory.h"
#include "base/text.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"

namespace skewline {

struct Tensor::Storage {
  const std::byte* data = nullptr;
  Buffer allocation;
  std::shared_ptr<const void> owner;
  const MappedFile* file = nullptr;
  std::vector<std::string> strings;

  // The things that are made on first use.
  std::mutex mutex;
  std::shared_ptr<const ForeignElements> source;
  std::atomic<bool> is_lazy{false};
  std::function<Tensor()> recipe;
  std::atomic<int> recipe_steps{0};
  Buffer aligned_copy;
};

int64_t element_count(std::span<const int64_t> shape) {
  if (shape.size() > limits::kRank) fail("rank {} is past the limit of {}", shape.size(), limits::kRank);
  // Empty tensors are held to the limit too, so that no product of some of their sizes can overflow.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("shape [{}] has a negative size", join(shape));
    if (size == 0)
      empty = true;
    else if (__builtin_mul_overflow(count, size, &count) || count > limits::kTensorElements) {
      fail("shape [{}] has too many elements", join(shape));
    }
  }
  return empty ? 0 : count;
}

size_t byte_count(DType dtype, int64_t elements) {
  return static_cast<size_t>(divide_up<int64_t>(elements * bit_width(dtype), 8));
}

Tensor::Tensor(DType dtype, Sizes shape, std::shared_ptr<Storage> storage)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), storage_(std::move(storage)) {}

Tensor::Tensor(DType dtype, Sizes shape) : Tensor(dtype, std::move(shape), std::make_shared<Storage>()) {
  if (dtype == DType::String) storage_->strings.resize(size_);
  storage_->allocation = Buffer(byte_size());
  storage_->data = storage_->allocation.data();
}

Tensor Tensor::view(DType dtype, Sizes shape, const void* data, std::shared_ptr<const void> owner) {
  if (dtype == DType::String) fail("a tensor of strings cannot be a view; use Tensor::of_strings");
  Tensor tensor(dtype, std::move(shape), std::make_shared<Storage>());
  if (tensor.size_ == 0) return {dtype, tensor.shape_};
  tensor.storage_->data = static_cast<const std::byte*>(data);
  tensor.storage_->owner = std::move(owner);
  return tensor;
}

Tensor Tensor::of_strings(Sizes shape, std::vector<std::string> elements) {
  Tensor tensor(DType::String, std::move(shape), std::make_shared<Storage>());
  tensor.require_size(elements.size());
  tensor.storage_->strings = std::move(elements);
  return tensor;
}

size_t Tensor::byte_size() const { return byte_count(dtype_, size_); }

std::span<const std::byte> Tensor::bytes() const {
  if (!storage_) return {};
  if (storage_->recipe_steps > 0) {
    const std::scoped_lock lock(storage_->mutex);
    if (storage_->recipe_steps > 0) {
      const Tensor result = storage_->recipe();
      storage_->data = result.bytes().data();
      storage_->owner = result.storage_;
      storage_->recipe_steps = 0;
    }
  }
  if (storage_->is_lazy) {
    const std::scoped_lock lock(storage_->mutex);
    if (storage_->is_lazy) {
      storage_->allocation = Buffer(byte_size());
      storage_->source->copy_to({storage_->allocation.data(), byte_size()});
      storage_->data = storage_->allocation.data();
      storage_->source.reset();
      storage_->is_lazy = false;
    }
  }
  return {storage_->data, byte_size()};
}

const void* Tensor::aligned() const {
  const std::span<const std::byte> raw = bytes();
  if (reinterpret_cast<uintptr_t>(raw.data()) % std::max<size_t>(element_size(dtype_), 1) == 0)
    return raw.data();
  const std::scoped_lock lock(storage_->mutex);
  if (!storage_->aligned_copy.data()) {
    storage_->aligned_copy = Buffer(raw.size());
    std::ranges::copy(raw, storage_->aligned_copy.data());
  }
  return storage_->aligned_copy.data();
}

const std::vector<std::string>& Tensor::strings() const {
  require_type(DType::String);
  return storage_->strings;
}

std::span<std::byte> Tensor::mutable_bytes() {
  if (storage_ && storage_->is_lazy) bytes();
  if (!storage_ || !storage_->allocation.data()) fail("the tensor is a view, and cannot be written");
  return {storage_->allocation.data(), byte_size()};
}

Tensor Tensor::reshaped(Sizes shape) const {
  Tensor result(dtype_, std::move(shape), storage_);
  result.require_size(size_);
  return result;
}

Tensor Tensor::clone() const {
  if (dtype_ == DType::String) return of_strings(shape_, strings());
  if (auto source = TensorStorage::lazy_source(*this))
    return TensorStorage::lazy(dtype_, shape_, std::move(source));
  Tensor copy(dtype_, shape_);
  std::ranges::copy(bytes(), copy.mutable_bytes().begin());
  return copy;
}

void Tensor::require_type(DType dtype) const {
  if (dtype != dtype_) fail("the tensor holds {}, not {}", name_of(dtype_), name_of(dtype));
}

void Tensor::require_size(size_t size) const {
  if (std::cmp_not_equal(size, size_))
    fail("shape [{}] needs {} elements, not {}", join(shape_), size_, size);
}

const Tensor& Datum::tensor() const {
  if (kind_ != Kind::Tensor) fail("the value is not a tensor");
  return tensor_;
}

Tensor TensorStorage::in_file(DType dtype, Sizes shape, std::shared_ptr<const MappedFile> file,
                              size_t offset) {
  const MappedFile* source = file.get();
  Tensor tensor = Tensor::view(dtype, std::move(shape), source->bytes().data() + offset, std::move(file));
  if (tensor.size() > 0) tensor.storage_->file = source;
  return tensor;
}

Tensor TensorStorage::deferred(DType dtype, Sizes shape, std::function<Tensor()> recipe, int steps) {
  Tensor tensor(dtype, std::move(shape), std::make_shared<Tensor::Storage>());
  tensor.storage_->recipe = std::move(recipe);
  tensor.storage_->recipe_steps = steps;
  return tensor;
}

Tensor TensorStorage::lazy(DType dtype, Sizes shape, std::shared_ptr<const ForeignElements> source) {
  Tensor tensor(dtype, std::move(shape), std::make_shared<Tensor::Storage>());
  tensor.storage_->source = std::move(source);
  tensor.storage_->is_lazy = true;
  return tensor;
}

std::shared_ptr<const ForeignElements> TensorStorage::lazy_source(const Tensor& tensor) {
  if (!tensor || !tensor.storage_->is_lazy) return nullptr;
  const std::scoped_lock lock(tensor.storage_->mutex);
  return tensor.storage_->source;
}

int TensorStorage::recipe_steps(const Tensor& tensor) { return tensor.storage_->recipe_steps; }

Tensor TensorStorage::transient(const Tensor& tensor) {
  if (recipe_steps(tensor) > 0) return tensor.storage_->recipe().reshaped(tensor.shape());
  if (tensor.dtype() == DType::String) return tensor;
  // A view of its own, so that an aligned copy does not outlive the reader either.
  Tensor view = Tensor::view(tensor.dtype(), tensor.shape(), tensor.bytes().data(), tensor.storage_);
  view.storage_->file = tensor.storage_->file;
  return view;
}

const MappedFile* TensorStorage::file(const Tensor& tensor) { return tensor.storage_->file; }

void TensorStorage::release_pages(const Tensor& tensor) {
  if (const MappedFile* source = file(tensor)) source->release(tensor.bytes());
}

void TensorStorage::attach(const Tensor& tensor, std::shared_ptr<const void> token) {
  tensor.storage_->owner = std::move(token);
}

Tensor TensorStorage::borrowing(DType dtype, Sizes shape, Buffer buffer,
                                std::function<void(Buffer)> give_back) {
  std::shared_ptr<Tensor::Storage> storage(new Tensor::Storage, [give = std::move(give_back)](auto* ended) {
    give(std::move(std::unique_ptr<Tensor::Storage>(ended)->allocation));
  });
  storage->allocation = std::move(buffer);
  storage->data = storage->allocation.data();
  return {dtype, std::move(shape), std::move(storage)};
}

bool TensorStorage::is_view(const Tensor& tensor) {
  return !tensor.storage_->is_lazy && tensor.storage_->allocation.data() == nullptr;
}

bool TensorStorage::is_exclusive(const Tensor& tensor) {
  return tensor.storage_.use_count() == 1 && !is_view(tensor);
}

}  // namespace skewline
