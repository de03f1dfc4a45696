#pragma once

#include "backends/cpu/program/routine_plan.h"

namespace skewline::cpu {

/// A thunk on some values: an instruction's work, or the dense copy of a view that it made.
struct Call {
  const KernelSequence::Instruction* instruction;
  const RoutinePlan* plan;
  /// By slot. The other two are parts of this.
  std::span<const ValueId> values;
  std::span<const ValueId> reads;
  std::span<const ValueId> writes;
  bool is_copy = false;
};

/// A place in the memory of a value.
struct Address {
  ValueId home;
  int64_t offset = 0;
};

/// Gives each home that a call writes its memory: a slice of the arena, that of an input which may be written
/// over, or a tensor that leaves with the outputs.
struct MemoryPlan {
  struct Slice {
    ValueId id;
    size_t offset;
    size_t bytes;
  };

  MemoryPlan() = default;
  /// `addresses` and `is_output` are by value, and the second speaks of homes.
  MemoryPlan(std::span<const Call> calls, std::span<const Address> addresses,
             const std::vector<bool>& is_output, const KernelSequence& sequence, const Forms& forms);

  std::vector<Slice> slices;
  size_t arena_size = 0;
  /// Values, and the reusable inputs that they are written over.
  std::vector<std::pair<ValueId, ValueId>> donations;
};

}  // namespace skewline::cpu
