#pragma once

#include "backends/cpu/program/forms.h"

namespace skewline::cpu {

/// What a routine does with operands of some forms. All its instructions with those share this.
struct RoutinePlan {
  /// The operands whose strides it cannot take. If there are any, nothing else is filled in.
  std::vector<Slot> refused{};
  /// Empty if there is nothing to compute.
  Thunk thunk{};
  /// For each result.
  std::vector<int> forms{};
  /// If the results are views of the first operand: where each starts in it, in bytes.
  std::vector<int64_t> view_offsets{};
  /// Operands that may be written straight into the result, and where they start in it.
  std::vector<std::pair<Slot, int64_t>> pieces{};
  /// Roughly the memory that keeping this costs.
  size_t bytes = 1024;
  /// Made only while the device is profiled.
  KernelTime description{};
};

/// `values` are by slot. Throws, naming the node, if the shapes do not fit.
RoutinePlan plan_routine(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                         Forms& forms, Device& device);

/// Copies the value in slot 0, which is like `id`, to a dense one in slot 1.
RoutinePlan plan_dense_copy(ValueId id, Forms& forms, Device& device);

/// Fills in the facts of the members' results, which `results` then owns.
void infer_results(const KernelSequence::Instruction& instruction, Shapes& shapes,
                   std::deque<Facts>& results);

/// Empty if there is nothing to compute.
Thunk make_thunk(const KernelSequence::Instruction& instruction, const Shapes& shapes);

}  // namespace skewline::cpu
