#include "backends/cpu/matmul/key_mask.h"

#include <cmath>
#include <cstring>

#include "backends/cpu/movement/strided_copy.h"
#include "backends/cpu/vector/rows.h"
#include "ir/elements.h"

namespace skewline::cpu {
namespace {

/// Exporters hide a key with minus infinity or with the least float, which absorbs any score.
constexpr float kHidden = -3e38F;

bool only_scales(const Node* node) {
  const auto is_factor = [&](size_t slot) {
    const std::optional<double> factor = single_number(node->input(slot)->tensor);
    return factor && std::isnormal(*factor);
  };
  return (node->is("Mul") && (is_factor(0) || is_factor(1))) || (node->is("Div") && is_factor(1));
}

}  // namespace

std::optional<KeyMask> KeyMask::of(const MatMulForm& form, const Shapes& shapes) {
  std::vector<const Node*> steps = form.epilogue;
  std::erase_if(steps, [](const Node* node) { return has_trait(*node, Trait::View); });
  if (steps.empty()) return std::nullopt;
  const Node& last = *steps.back();
  bool is_alone = std::all_of(steps.begin(), steps.end() - 1, only_scales);
  KeyMask mask;
  const Value* source = nullptr;
  if (last.is("Add")) source = last.input(last.input(0)->producer() ? 1 : 0);
  for (size_t slot = 1; last.is("Where") && slot <= 2; ++slot) {
    const double filler = single_number(last.input(slot)->tensor).value_or(0);
    if (!(filler <= kHidden)) continue;
    source = last.input(0);
    mask.hides_at_ = slot == 1;
    // No earlier mask can put a key below this one.
    is_alone = is_alone || std::isinf(filler);
  }
  if (!source || source->producer() || !is_alone) return std::nullopt;
  mask.slot_ = shapes.slot(source);
  mask.sizes_ = shapes.sizes(last.output());
  mask.strides_ = broadcast_strides(shapes.sizes(source), shapes.strides(source), mask.sizes_.size());
  return mask.strides_.back() == 1 ? std::optional(mask) : std::nullopt;
}

bool KeyMask::hides(const Frame& frame, int64_t offset, int64_t count) const {
  if (!hides_at_) return reduce_row(Combine::Max, frame.read<float>(slot_) + offset, count) <= kHidden;
  const uint8_t* flags = frame.read<uint8_t>(slot_) + offset;
  return (flags[0] != 0) == *hides_at_ && std::memcmp(flags, flags + 1, count - 1) == 0;
}

int64_t KeyMask::keys_seen(const Frame& frame, int64_t first, int64_t rows) const {
  constexpr int64_t kStep = 32;
  const int64_t keys = sizes_.back();
  const int64_t row_stride = strides_.end()[-2];
  int64_t start = 0;
  for (size_t axis = sizes_.size() - 1; axis-- > 0; first /= sizes_[axis])
    start += first % sizes_[axis] * strides_[axis];
  int64_t seen = kStep;
  // Under a causal mask the last row sees most, and the others then take one look each.
  for (int64_t row = row_stride == 0 ? 1 : rows; row-- > 0 && seen < keys;) {
    const int64_t offset = start + row * row_stride;
    if (!hides(frame, offset + seen, keys - seen)) {
      int64_t end = keys;
      for (int64_t step = (keys - 1) / kStep * kStep; hides(frame, offset + step, end - step); step -= kStep)
        end = step;
      seen = end;
    }
    // A query that sees no key weighs them all alike.
    if (hides(frame, offset, 1) && hides(frame, offset, std::min(seen, keys))) return keys;
  }
  return std::min(seen, keys);
}

}  // namespace skewline::cpu
