#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/dim.h"
#include "skewline/tensor.h"

namespace skewline {

struct Type {
  /// Undefined for a container, and where it is not known.
  DType dtype = DType::Undefined;
  /// Absent where the rank is not known.
  std::optional<Shape> shape{};
  /// ONNX's encoding of a sequence, map or optional type; empty for a tensor.
  std::string container{};

  bool is_tensor() const { return dtype != DType::Undefined; }
  bool is_known() const { return is_tensor() || !container.empty(); }
  /// -1 where it is not known.
  int rank() const { return shape ? static_cast<int>(shape->size()) : -1; }
  /// Counts from the end if negative. The rank must be known.
  const Dim& dim(int64_t axis) const { return shape.value().at(axis < 0 ? axis + rank() : axis); }
  /// The shape, if all of it is constant.
  std::optional<Sizes> sizes() const { return shape ? constants_of(*shape) : std::nullopt; }
  /// Provably so.
  bool has_shape_of(const Type& other) const { return shape && other.shape && *shape == *other.shape; }

  /// "float32[batch, 3]".
  std::string to_string() const;
};

/// All that is known of a value before the model runs.
struct Facts : Type {
  /// Integer tensors up to this size have their elements followed, since shapes are computed in them.
  static constexpr int64_t kMaxElements = 64;

  std::optional<std::vector<Dim>> elements{};
  /// Set if the value is a constant.
  Tensor tensor{};

  static Facts of(const Tensor& constant);

  /// The elements of an integer tensor of any size, if all are known.
  std::optional<std::vector<int64_t>> integers() const;
};

}  // namespace skewline
