#include "backends/cpu/program/plan_table.h"

#include "backends/cpu/program/keys.h"
#include "backends/cpu/program/routines.h"

namespace skewline::cpu {

bool PlanTable::make_key(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                         const Forms& forms) {
  key_.clear();
  // The body of a loop numbers its own routines.
  append_to_key(key_, reinterpret_cast<uintptr_t>(&forms.sequence().graph));
  append_to_key(key_, instruction.routine);
  append_to_key(key_, instruction.pitch);
  for (const ValueId id : values) append_to_key(key_, forms.of[id]);
  return std::ranges::all_of(values, [&](ValueId id) { return forms.is_in_table(id); });
}

const RoutinePlan& PlanTable::plan_for_key(const Device& device, FunctionRef<RoutinePlan()> make) {
  append_to_key(key_, device.profile != nullptr);
  if (const auto found = plans_.find(key_); found != plans_.end()) return found->second;
  const RoutinePlan& plan = plans_.emplace(key_, make()).first->second;
  bytes_of_plans_ += plan.bytes;
  return plan;
}

const RoutinePlan* PlanTable::plan_of(const KernelSequence::Instruction& instruction,
                                      std::span<const ValueId> values, Forms& forms, Device& device) {
  if (!make_key(instruction, values, forms)) return nullptr;
  return &plan_for_key(device, [&] { return plan_routine(instruction, values, forms, device); });
}

const RoutinePlan& PlanTable::plan_of_copy(ValueId view, Forms& forms, Device& device) {
  key_.clear();
  append_to_key(key_, forms.of[view]);
  return plan_for_key(device, [&] { return plan_dense_copy(view, forms, device); });
}

std::vector<int>* PlanTable::results_of(const KernelSequence::Instruction& instruction, const Forms& forms) {
  const auto is_weight = [&](ValueId id) {
    const Facts* constant = forms.sequence().constants[id];
    return constant && constant->tensor.size() > kMostParameters;
  };
  if (std::ranges::any_of(instruction.values, is_weight) || !make_key(instruction, instruction.values, forms))
    return nullptr;
  return &results_[key_];
}

size_t PlanTable::footprint() const {
  constexpr size_t kBytesPerForm = 512;
  return bytes_of_plans_ + (forms_.size() + results_.size()) * kBytesPerForm;
}

}  // namespace skewline::cpu
