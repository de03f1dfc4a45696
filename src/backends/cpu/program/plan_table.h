#pragma once

#include <string>
#include <unordered_map>

#include "backends/cpu/program/routine_plan.h"

namespace skewline::cpu {

/// The plans of routines, by the forms of their operands. All regions of a program share one table, and it
/// outlives their specializations. So a kernel is planned once for a size, in whichever layer, branch or
/// request that comes up.
class PlanTable {
 public:
  /// Of one plan, roughly, with its thunk.
  static constexpr size_t kBytesPerPlan = 1024;

  FormTable& forms() { return forms_; }

  /// The place of the plan for an instruction on these values, which is empty at first. Null if one of the
  /// values has a form that the table does not know.
  std::optional<RoutinePlan>* plan_of(const KernelSequence::Instruction& instruction,
                                      std::span<const ValueId> values, const Forms& forms, bool is_profiled);
  /// The same for the dense copy of a view.
  std::optional<RoutinePlan>& plan_of_copy(int form, bool is_profiled);
  /// The same for the forms of an instruction's results, where all that it reads is static. Null also if it
  /// reads a weight, which is no part of its routine.
  std::vector<int>* results_of(const KernelSequence::Instruction& instruction, const Forms& forms);

  size_t plan_count() const { return plans_.size(); }
  /// Roughly.
  size_t footprint() const;

 private:
  bool make_key(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                const Forms& forms);

  FormTable forms_;
  std::unordered_map<std::string, std::optional<RoutinePlan>> plans_;
  std::unordered_map<std::string, std::vector<int>> results_;
  /// A member, so that a search does not allocate one.
  std::string key_;
};

}  // namespace skewline::cpu
