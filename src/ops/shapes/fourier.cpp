#include "ops/shapes/fourier.h"

#include "base/fail.h"
#include "ops/axes.h"

namespace skewline {
namespace {

Dim positive_operand(const OpView& op, size_t slot, const char* name) {
  const auto& elements = op[slot].elements;
  if (!elements) return Dim::unknown();
  if (elements->size() != 1 || Dim(0).at_least(elements->front()))
    fail("its {} must be one positive number", name);
  return elements->front();
}

void require_signal(const Facts& signal) {
  if (signal.rank() < 2 || (signal.dim(-1).differs_from(1) && signal.dim(-1).differs_from(2)))
    fail("{} is neither a real nor a complex signal", signal.to_string());
}

bool is_one_sided(const Node& node) {
  return node.attributes.integer("onesided", node.is("STFT") ? 1 : 0) != 0;
}

/// Such a transform takes one side of a spectrum, and gives a real signal.
bool is_real_inverse(const Node& node) {
  return is_one_sided(node) && node.attributes.integer("inverse", 0) != 0;
}

Dim bin_count(const OpView& op) {
  const Dim length = transform_length(op);
  return is_one_sided(op.node) && !is_real_inverse(op.node) ? Dim::floor_divide(length, 2) + 1 : length;
}

void dft(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype, op[0].shape}};
  if (!op[0].shape) return;
  require_signal(op[0]);
  Shape& shape = *out[0].shape;
  if (const auto axis = dft_axis(op))
    shape[*axis] = bin_count(op);
  else
    std::ranges::fill(shape, Dim::unknown());
  shape.back() = is_real_inverse(op.node) ? 1 : 2;
}

void stft(const OpView& op, std::span<Facts> out) {
  const Facts& signal = op[0];
  out[0] = {{signal.dtype, Shape{Dim::unknown(), Dim::unknown(), Dim::unknown(), 2}}};
  if (!signal.shape) return;
  // Exporters leave out the last axis of a real signal.
  if (signal.rank() != 2) require_signal(signal);
  if (signal.rank() > 3) fail("{} is no batch of signals", signal.to_string());
  const Dim length = transform_length(op);
  const Dim step = positive_operand(op, 1, "frame step");
  if (op.has(2) && op[2].shape && (op[2].rank() != 1 || op[2].dim(0).differs_from(length)))
    fail("the window {} does not fit frames of {}", op[2].to_string(), length.to_string());
  if (length.at_least(signal.dim(1) + 1))
    fail("a frame of {} does not fit {}", length.to_string(), signal.to_string());
  const Dim frames =
      step.is_constant() ? Dim::floor_divide(signal.dim(1) - length, step.value()) + 1 : Dim::unknown();
  out[0].shape = {signal.dim(0), frames, bin_count(op), 2};
}

}  // namespace

std::optional<int64_t> dft_axis(const OpView& dft) {
  constexpr int kFirstWithAxisInput = 20;
  const int64_t absent = dft.node.attributes.integer("axis", dft.node.version < kFirstWithAxisInput ? 1 : -2);
  const auto given = dft.integers("", 2, {absent});
  if (!given || !dft[0].shape) return std::nullopt;
  if (given->size() != 1) fail("its axis has {} elements, not one", given->size());
  const int64_t axis = resolve_axis(given->front(), dft[0].rank());
  if (axis == dft[0].rank() - 1) fail("it cannot transform the axis of real and imaginary parts");
  return axis;
}

Dim transform_length(const OpView& op) {
  if (op.node.is("STFT")) {
    if (op.has(3)) return positive_operand(op, 3, "frame length");
    if (op.has(2)) return op[2].rank() == 1 ? op[2].dim(0) : Dim::unknown();
    return op[0].dim(1);
  }
  if (op.has(1)) return positive_operand(op, 1, "length");
  const Dim& given = op[0].dim(dft_axis(op).value());
  return is_real_inverse(op.node) ? (given - 1) * 2 : given;
}

std::vector<OpInfo> fourier_ops() {
  return {{"DFT", dft, Trait::None, slots(1, 2)}, {"STFT", stft, Trait::None, slots(1, 3)}};
}

}  // namespace skewline
