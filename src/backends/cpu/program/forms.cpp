#include "backends/cpu/program/forms.h"

#include "backends/cpu/program/keys.h"
#include "ir/dtype.h"

namespace skewline::cpu {

Form::Form(Facts known, Sizes given_strides) : facts(std::move(known)), strides(std::move(given_strides)) {
  const Sizes sizes = facts.sizes().value();
  count = element_count(sizes);
  int64_t extent = strides.empty() ? count : 1;
  for (size_t axis = 0; axis < strides.size(); ++axis) extent += (sizes[axis] - 1) * std::abs(strides[axis]);
  bytes = byte_count(facts.dtype, extent);
}

void FormTable::start_key(DType dtype, const Sizes& sizes, bool is_static) {
  key_.clear();
  append_to_key(key_, is_static);
  append_to_key(key_, dtype);
  append_to_key(key_, sizes.size());
  append_to_key(key_, std::span(sizes));
}

int FormTable::number_for_key(FunctionRef<Form()> make) {
  if (const auto found = numbers_.find(key_); found != numbers_.end()) return found->second;
  forms_.push_back(make());
  return numbers_[key_] = static_cast<int>(forms_.size()) - 1;
}

int FormTable::shaped(DType dtype, const Sizes& sizes, Sizes strides) {
  if (!strides.empty() && strides == dense_strides(sizes)) strides.clear();
  start_key(dtype, sizes, false);
  append_to_key<int64_t>(key_, strides);
  return number_for_key([&] { return Form({{dtype, shape_from(sizes)}}, std::move(strides)); });
}

int FormTable::holding(const Tensor& tensor) {
  start_key(tensor.dtype(), tensor.shape(), true);
  append_to_key(key_, tensor.bytes());
  return number_for_key([&] { return Form(Facts::of(tensor), {}); });
}

int Forms::holding(const Tensor& tensor) {
  // That is enough for the lists that shapes are computed in.
  constexpr int64_t kMostElementsInTable = 16;
  if (tensor.size() <= kMostElementsInTable) return table_.holding(tensor);
  own_.emplace_back(Facts::of(tensor), Sizes());
  return kNone - static_cast<int>(own_.size());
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
