#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace skewline {

/// Element types, numbered as in ONNX's TensorProto.
enum class DType : uint8_t {
  Undefined,
  Float32,
  UInt8,
  Int8,
  UInt16,
  Int16,
  Int32,
  Int64,
  String,
  Bool,
  Float16,
  Float64,
  UInt32,
  UInt64,
  Complex64,
  Complex128,
  BFloat16,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  UInt4,
  Int4,
  Float4E2M1,
  Float8E8M0,
  UInt2,
  Int2,
};

/// The name that NumPy, or ml_dtypes, gives the type.
std::string_view name_of(DType dtype);

/// Bits per element; 0 for strings.
int bit_width(DType dtype);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>)
    return DType::Float32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::Float64;
  else if constexpr (std::is_same_v<T, bool>)
    return DType::Bool;
  else if constexpr (std::is_same_v<T, int8_t>)
    return DType::Int8;
  else if constexpr (std::is_same_v<T, int16_t>)
    return DType::Int16;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DType::Int32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return DType::Int64;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return DType::UInt8;
  else if constexpr (std::is_same_v<T, uint16_t>)
    return DType::UInt16;
  else if constexpr (std::is_same_v<T, uint32_t>)
    return DType::UInt32;
  else if constexpr (std::is_same_v<T, uint64_t>)
    return DType::UInt64;
  else
    static_assert(sizeof(T) == 0, "no element type corresponds to T");
}

using Sizes = std::vector<int64_t>;

/// A dense array in row-major order. Copies share their elements.
/// Types narrower than a byte are packed as in ONNX, low bits first.
class Tensor {
 public:
  /// No tensor at all; converts to false.
  Tensor() = default;

  /// Allocates elements, and leaves them unset.
  Tensor(DType dtype, Sizes shape);

  /// Uses memory that `owner`, or else the caller, keeps alive. It need not be aligned.
  static Tensor view(DType dtype, Sizes shape, const void* data, std::shared_ptr<const void> owner = {});

  template <class T>
  static Tensor of(Sizes shape, const std::vector<T>& elements) {
    Tensor tensor(dtype_of<T>(), std::move(shape));
    tensor.require_size(elements.size());
    std::ranges::copy(elements, tensor.mutable_data<T>().begin());
    return tensor;
  }

  static Tensor of_strings(Sizes shape, std::vector<std::string> elements);

  explicit operator bool() const { return storage_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Sizes& shape() const { return shape_; }
  int64_t size() const { return size_; }
  size_t byte_size() const;

  /// The elements where they lie, which may be unaligned.
  std::span<const std::byte> bytes() const;

  /// The elements, aligned. Throws unless T is the element type.
  template <class T>
  std::span<const T> data() const {
    require_type(dtype_of<T>());
    return {static_cast<const T*>(aligned()), static_cast<size_t>(size_)};
  }

  const std::vector<std::string>& strings() const;

  /// Write access, to a tensor that allocated its own elements.
  std::span<std::byte> mutable_bytes();

  template <class T>
  std::span<T> mutable_data() {
    require_type(dtype_of<T>());
    return {reinterpret_cast<T*>(mutable_bytes().data()), static_cast<size_t>(size_)};
  }

  /// The same elements under another shape.
  Tensor reshaped(Sizes shape) const;

  /// A copy with elements of its own.
  Tensor clone() const;

 private:
  struct Storage;
  friend class TensorStorage;

  Tensor(DType dtype, Sizes shape, std::shared_ptr<Storage> storage);
  const void* aligned() const;
  void require_type(DType dtype) const;
  void require_size(size_t size) const;

  DType dtype_ = DType::Undefined;
  Sizes shape_;
  int64_t size_ = 0;
  std::shared_ptr<Storage> storage_;
};

/// An input or output of a model: nearly always a tensor.
class Datum {
 public:
  enum class Kind : uint8_t { None, Tensor, Sequence, Map };

  /// An optional that holds nothing.
  Datum() = default;
  Datum(Tensor tensor) : kind_(Kind::Tensor), tensor_(std::move(tensor)) {}
  static Datum sequence(std::vector<Datum> items) { return {Kind::Sequence, std::move(items)}; }
  static Datum map(Tensor keys, Tensor values) { return {Kind::Map, {std::move(keys), std::move(values)}}; }

  Kind kind() const { return kind_; }

  /// Throws unless this is a tensor.
  const Tensor& tensor() const;

  /// The items of a sequence, or the keys and the values of a map.
  const std::vector<Datum>& items() const { return items_; }

 private:
  Datum(Kind kind, std::vector<Datum> items) : kind_(kind), items_(std::move(items)) {}

  Kind kind_ = Kind::None;
  Tensor tensor_;
  std::vector<Datum> items_;
};

}  // namespace skewline
