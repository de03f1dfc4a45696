#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace skewline {

/// A node, with facts about its inputs. They are the graph's own, or those of one request.
class OpView {
 public:
  OpView(const Node& viewed, std::vector<const Facts*> inputs) : node(viewed), inputs_(std::move(inputs)) {}
  explicit OpView(const Node& viewed)
      : node(viewed), inputs_(viewed.inputs().begin(), viewed.inputs().end()) {}

  const Node& node;

  size_t input_count() const { return inputs_.size(); }
  bool has(size_t slot) const { return slot < inputs_.size() && inputs_[slot] != nullptr; }
  /// Throws if the input is omitted.
  const Facts& operator[](size_t slot) const;

  /// A list that older opsets give as an attribute, and newer ones as an input. `absent` if it is in
  /// neither place, and nothing if it is not known.
  std::optional<Ints> integers(std::string_view attribute, size_t slot, Ints absent = {}) const;
  /// The same, with sizes that may be symbolic. There must be a list.
  std::optional<std::vector<Dim>> dims(std::string_view attribute, size_t slot) const;

 private:
  std::vector<const Facts*> inputs_;
};

enum class Trait : uint8_t {
  None,
  /// Each element of the result depends on the elements at its own position, after broadcasting.
  Elementwise,
  /// The result is input 0 under another shape.
  View,
  /// Reads the shape of its input, and no element.
  ReadsShape,
  /// Combines the elements along `axes`.
  Reduction,
};

/// What is known of an operator, beyond ONNX's schema.
struct OpInfo {
  /// Fills in what can be told of the outputs, and throws if the inputs cannot be right. Given constant
  /// shapes and the values of the `shape_operands`, it gives constant shapes, which kernels then trust.
  using Infer = void (*)(const OpView& op, std::span<Facts> outputs);
  using CountFlops = Dim (*)(const OpView& op, const Facts& output);

  std::string_view type;
  Infer infer = nullptr;
  Trait trait = Trait::None;
  /// A bit for each input whose elements decide the shape of the result.
  uint32_t shape_operands = 0;
  /// For operators that do much more than touch each element once.
  CountFlops flops = nullptr;
  /// An operator of a domain that ONNX does not define has no schema, so `infer` must check its signature.
  std::string_view domain{};
};

template <class... Slots>
constexpr uint32_t slots(Slots... slot) {
  return ((uint32_t{1} << slot) | ...);
}

/// Null for operators that are left to ONNX's own inference, and for opaque nodes.
const OpInfo* find_op(const Operator& op);

bool has_trait(const Operator& op, Trait trait);
bool is_shape_operand(const Operator& op, size_t slot);

/// Takes a shape, a key and a ratio, and gives a mask that is false at about that ratio of its elements. It
/// depends only on those and on the attribute `stream`, so a copy of the node repeats it.
inline constexpr std::string_view kDropoutMask = "skewline.DropoutMask";

/// Whether the same inputs always give the same outputs, as far as is known.
bool is_deterministic(const Node& node);

/// Whether the operator draws random numbers, and has a seed.
bool draws_from_a_seed(const Operator& op);

/// Gives a seed made from `bits` to an operator that draws random numbers and has none.
void seed_if_unseeded(Operator& op, uint64_t bits);

}  // namespace skewline
