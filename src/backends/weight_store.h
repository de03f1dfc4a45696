#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "skewline/tensor.h"

namespace skewline {

/// Says how a weight's elements are laid out for a kernel. It is plain data, so it can be written to a file
/// as it is. Equal layouts of one weight have equal bytes.
struct WeightLayout {
  /// The packer names its format.
  std::array<char, 16> format{};
  /// The format gives these their meaning. They include whatever depends on the instruction set.
  std::array<int64_t, 4> parameters{};
  /// The packed weight takes this many bytes.
  uint64_t size = 0;

  auto operator<=>(const WeightLayout&) const = default;
};

/// A weight as a kernel reads it. The bytes start on a cache line, hold no pointers, and never change.
struct PackedWeight {
  WeightLayout layout;
  std::shared_ptr<const std::byte> bytes{};

  template <class T>
  const T* as() const {
    return reinterpret_cast<const T*>(bytes.get());
  }
};

/// Gives programs their packed weights, so that replicas, new cuts and tied layers share one copy. It knows a
/// weight by the storage of its tensor, and keeps what it has packed only while somebody holds that. Copies
/// of a store are the same store, and any thread may use it.
class WeightStore {
 public:
  /// Fills all the bytes of a layout from the weight's elements, which are there only for the call.
  using Pack = FunctionRef<void(const Tensor& elements, std::byte* packed)>;

  WeightStore();

  /// Reads the weight only if the store does not have it in this layout.
  PackedWeight find_or_pack(const Tensor& weight, const WeightLayout& layout, Pack pack) const;

  /// Lists the layouts in which the store has the weight now.
  std::vector<PackedWeight> packings_of(const Tensor& weight) const;

  /// Takes bytes that were packed before, such as those of a mapped file, and keeps them and their `owner`
  /// for as long as the store lives. Throws if they cannot be of that layout.
  void adopt(const Tensor& weight, const WeightLayout& layout, std::span<const std::byte> bytes,
             std::shared_ptr<const void> owner) const;

 private:
  struct State;
  struct Packing;

  std::shared_ptr<State> state_;
};

}  // namespace skewline
