#include "backends/cpu/program/forms.h"

#include "ir/dtype.h"

namespace skewline::cpu {

int Forms::shaped(DType dtype, const Sizes& sizes, Sizes strides) {
  if (!strides.empty() && strides == dense_strides(sizes)) strides.clear();
  const auto [entry, is_new] = by_shape_.try_emplace({dtype, sizes, strides});
  if (is_new) entry->second = add({{dtype, shape_from(sizes)}}, std::move(strides));
  return entry->second;
}

int Forms::add(Facts facts, Sizes strides) {
  const Sizes sizes = facts.sizes().value();
  int64_t extent = strides.empty() ? element_count(sizes) : 1;
  for (size_t axis = 0; axis < strides.size(); ++axis) extent += (sizes[axis] - 1) * std::abs(strides[axis]);
  const size_t bytes = byte_count(facts.dtype, extent);
  forms_.push_back({std::move(facts), std::move(strides), element_count(sizes), bytes});
  return static_cast<int>(forms_.size()) - 1;
}

Shapes Forms::shapes_of(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                        Device& device) const {
  std::vector<const Facts*> known(instruction.slots.size() + values.size());
  for (size_t slot = 0; slot < values.size(); ++slot) {
    if (exists(values[slot])) known[slot] = &facts(values[slot]);
  }
  Shapes shapes(instruction.slots, std::move(known), device);
  for (Slot slot = 0; slot < std::ssize(values); ++slot) {
    if (!is_dense(values[slot])) shapes.set_strides(slot, strides(values[slot]));
  }
  return shapes;
}

}  // namespace skewline::cpu
