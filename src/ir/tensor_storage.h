#pragma once

#include <functional>
#include <memory>
#include <span>

#include "skewline/tensor.h"

namespace skewline {

class Buffer;
class MappedFile;

/// The number of elements. Throws if a size is negative, or the shape is past the limits.
int64_t element_count(std::span<const int64_t> shape);

size_t byte_count(DType dtype, int64_t elements);

/// Elements that never change, and that lie where or as their maker wants them: on a device, or in pages.
class ForeignElements {
 public:
  virtual ~ForeignElements() = default;

  /// Writes them densely. Any thread may ask.
  virtual void copy_to(std::span<std::byte> elements) const = 0;
};

/// Where a tensor's elements live: the side of Tensor that is not public.
class TensorStorage {
 public:
  static Tensor in_file(DType dtype, Sizes shape, std::shared_ptr<const MappedFile> file, size_t offset);

  /// Its elements are unset, and its own as if it had allocated them. With its last copy, `give_back` gets
  /// them.
  static Tensor borrowing(DType dtype, Sizes shape, Buffer buffer, std::function<void(Buffer)> give_back);

  /// Elements that `recipe` computes when somebody needs them. `steps` counts the recipes that this runs,
  /// itself included.
  static Tensor deferred(DType dtype, Sizes shape, std::function<Tensor()> recipe, int steps = 1);

  /// It is as if it had allocated its elements, but copies them only when they are first read or written. So
  /// a result that is handed back unread costs nothing. Its clones put that off too.
  static Tensor lazy(DType dtype, Sizes shape, std::shared_ptr<const ForeignElements> source);

  /// Null unless the tensor is lazy, and has not been read.
  static std::shared_ptr<const ForeignElements> lazy_source(const Tensor& tensor);

  /// 0 unless the tensor is still a recipe.
  static int recipe_steps(const Tensor& tensor);

  /// The elements, for one who reads them once. A recipe's result goes when the returned tensor does.
  static Tensor transient(const Tensor& tensor);

  /// The file that holds the elements, or null.
  static const MappedFile* file(const Tensor& tensor);

  /// Gives back the pages of a tensor in a file, after packing or writing it.
  static void release_pages(const Tensor& tensor);

  /// Whether the tensor uses memory that it did not allocate.
  static bool is_view(const Tensor& tensor);

  /// Whether the tensor allocated its elements, and nobody else has them.
  static bool is_exclusive(const Tensor& tensor);

  /// Keeps `token` alive with the elements of a tensor that allocated them, in place of any earlier one. A
  /// memory budget's charge so ends when the elements are freed, or when they pass to the caller.
  static void attach(const Tensor& tensor, std::shared_ptr<const void> token);

  /// Equal for tensors that share their elements.
  static const void* identity(const Tensor& tensor) { return tensor.storage_.get(); }

  static const void* aligned(const Tensor& tensor) { return tensor.aligned(); }
};

}  // namespace skewline
