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
  FormTable& forms() { return forms_; }

  /// The plan for an instruction on these values, which is made if it is new. Null if one of the values has a
  /// form that the table does not know.
  const RoutinePlan* plan_of(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                             Forms& forms, Device& device);
  const RoutinePlan& plan_of_copy(ValueId view, Forms& forms, Device& device);
  /// The place for the forms of an instruction's results, where all that it reads is static. It is empty at
  /// first. Null as above, and if it reads a weight, which is no part of its routine.
  std::vector<int>* results_of(const KernelSequence::Instruction& instruction, const Forms& forms);

  size_t plan_count() const { return plans_.size(); }
  /// Roughly the memory that keeping this costs.
  size_t footprint() const;

 private:
  bool make_key(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                const Forms& forms);
  const RoutinePlan& plan_for_key(const Device& device, FunctionRef<RoutinePlan()> make);

  FormTable forms_;
  std::unordered_map<std::string, RoutinePlan> plans_;
  size_t bytes_of_plans_ = 0;
  std::unordered_map<std::string, std::vector<int>> results_;
  /// A member, so that a search does not allocate one.
  std::string key_;
};

}  // namespace skewline::cpu
