#pragma once

#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "backends/cpu/kernels/kernel_weights.h"
#include "backends/cpu/movement/strides.h"
#include "device/device.h"
#include "ir/tensor_storage.h"
#include "ops/op_info.h"

// A kernel works in three times. When a model is loaded it packs weights and returns a Kernel; for each new
// set of input shapes the Kernel works out sizes and returns a Thunk; and for each request the Thunk
// computes.
namespace skewline::cpu {

/// The number of a value within its program.
using ValueId = int;
/// The number of a value within one node. A Thunk knows values only by these, so it serves every node like
/// it.
using Slot = int;
inline constexpr Slot kNoSlot = -1;
using SlotMap = std::unordered_map<const Value*, Slot>;

/// What is known once the input shapes are: every shape, and the elements of all that decides one.
class Shapes {
 public:
  Shapes(const SlotMap& slots, std::vector<const Facts*> facts, Device& device)
      : slots_(slots), facts_(std::move(facts)), device_(device) {}

  Device& device() const { return device_; }
  void set(const Value* value, const Facts& facts) { facts_[slot(value)] = &facts; }

  /// kNoSlot for an omitted input.
  Slot slot(const Value* value) const { return value ? slots_.at(value) : kNoSlot; }
  const Facts& facts(const Value* value) const { return *facts_[slot(value)]; }
  Sizes sizes(const Value* value) const { return facts(value).sizes().value(); }
  int64_t count(const Value* value) const { return element_count(sizes(value)); }
  OpView view(const Node& node) const;

  /// A value is dense unless its kernel has said that it takes others.
  bool is_dense(const Value* value) const { return strides_.empty() || strides_[slot(value)].empty(); }
  Sizes strides(const Value* value) const {
    return is_dense(value) ? dense_strides(sizes(value)) : strides_[slot(value)];
  }
  std::optional<int64_t> pitch(const Value* value) const { return pitch_of(sizes(value), strides(value)); }
  /// Empty strides make it dense again.
  void set_strides(Slot slot, Sizes strides);

  /// A Thunk that holds a table which grows with its sizes says so, and counts for that much in the cache.
  void note_table(size_t bytes) const { table_bytes_ += bytes; }
  size_t table_bytes() const { return table_bytes_; }

 private:
  const SlotMap& slots_;
  std::vector<const Facts*> facts_;
  std::vector<Sizes> strides_;
  mutable size_t table_bytes_ = 0;
  Device& device_;
};

/// Where one node's values and packed weights are, during one request.
class Frame {
 public:
  struct Place {
    std::byte* writable = nullptr;
    /// For inputs and constants.
    const Tensor* tensor = nullptr;
    /// Where a view starts in that tensor, in bytes.
    int64_t offset = 0;

    Place moved_by(int64_t bytes) const {
      return tensor ? Place{nullptr, tensor, offset + bytes} : Place{writable + bytes};
    }
  };

  Frame(const std::vector<Place>& places, std::span<const ValueId> values, KernelWeights& weights,
        Device& device)
      : places_(places.data()), values_(values.data()), weights_(weights), device_(device) {}

  KernelWeights& weights() const { return weights_; }
  Device& device() const { return device_; }
  ThreadPool& pool() const { return device_.pool(); }

  /// The slot must be that of a constant of two axes or more.
  const Tensor& constant(Slot slot) const { return *places_[values_[slot]].tensor; }

  /// Perhaps unaligned, which spares a mapped table from being copied.
  const std::byte* bytes(Slot slot) const {
    const Place& place = places_[values_[slot]];
    return place.tensor ? place.tensor->bytes().data() + place.offset : place.writable;
  }

  /// Null for kNoSlot.
  template <class T>
  const T* read(Slot slot) const {
    if (slot == kNoSlot) return nullptr;
    const Place& place = places_[values_[slot]];
    if (!place.tensor) return reinterpret_cast<const T*>(place.writable);
    return reinterpret_cast<const T*>(static_cast<const std::byte*>(TensorStorage::aligned(*place.tensor)) +
                                      place.offset);
  }

  template <class T = std::byte>
  T* write(Slot slot) const {
    return reinterpret_cast<T*>(places_[values_[slot]].writable);
  }

 private:
  const Place* places_;
  const ValueId* values_;
  KernelWeights& weights_;
  Device& device_;
};

/// Never made or run for a node whose results are all empty. Throws on data that cannot be right.
using Thunk = std::function<void(const Frame&)>;
struct Kernel {
  /// The Thunk may not depend on the elements of weights.
  std::function<Thunk(const Shapes&)> plan{};
  /// The one operand whose place the result may take, for a kernel that does not work in place on all.
  const Value* overwrites = nullptr;
  /// Whether the Thunk can take an operand or the result, as the members know it, at its `Shapes::strides`.
  /// A result is offered no other strides than a pitch.
  std::function<bool(const Value*, const Shapes&)> takes_strides{};
  /// Where each result lies in the first operand, which may have any strides. The results are then views,
  /// and there is no Thunk. It declines by giving none.
  std::function<std::vector<StridedLayout>(const Shapes&)> locate{};
  /// Where each operand goes in the result. The Thunk must expect that some are there already.
  std::function<std::vector<int64_t>(const Shapes&)> locate_operands{};
};

struct KernelInfo {
  /// Operator types, or kinds of fused node.
  std::vector<std::string_view> names;
  /// Sees types, attributes and constants, but cannot count on shapes.
  bool (*accepts)(const Node& node);
  /// The node outlives what is returned. Only a packer may read the elements of a weight, so that one that is
  /// packed already is never read.
  Kernel (*load)(Node& node, KernelWeights& weights);
  /// The result may take the place of an input of the same shape that is not needed again.
  bool works_in_place = false;
  /// The domain of the operators in `names`.
  std::string_view domain{};
};

/// For kernels that have nothing to do before they know shapes.
template <Thunk (*plan)(const Node&, const Shapes&)>
Kernel load_nothing(Node& node, KernelWeights&) {
  return {[&node](const Shapes& shapes) { return plan(node, shapes); }};
}

std::vector<KernelInfo> all_kernels();

/// Null if no kernel accepts the node. Views are not kernels.
const KernelInfo* find_kernel(const Node& node);

/// Whether the node can be run as it is, by a kernel or as a view.
bool is_runnable(const Node& node);

inline bool accepts_any(const Node&) { return true; }
inline bool is_float32(const Value* value) { return value->dtype == DType::Float32; }
inline bool has_only_float32(const Node& node) { return std::ranges::all_of(node.operands(), is_float32); }

/// `Kernel::takes_strides` for a product on packed weights, which reads its rows and writes `result` at any
/// pitch.
decltype(Kernel::takes_strides) takes_pitches(const Node& product, const Value* result);

/// Below this many elements, a loop over memory is not worth a second thread.
inline constexpr int64_t kParallelElements = 8192;

/// The least number of rows that is worth a task.
inline int64_t rows_per_task(int64_t row_length) {
  return divide_up(kParallelElements, std::max<int64_t>(row_length, 1));
}

/// The product of sizes[begin, end).
int64_t volume(const Sizes& sizes, size_t begin, size_t end = SIZE_MAX);

// The kinds of fused node.
inline constexpr std::string_view kChainKind = "chain";
inline constexpr std::string_view kMatMulKind = "matmul";
inline constexpr std::string_view kSiblingsKind = "siblings";
inline constexpr std::string_view kConvKind = "conv";
inline constexpr std::string_view kGatedConvKind = "gated conv";
inline constexpr std::string_view kRowsKind = "rows";

}  // namespace skewline::cpu
