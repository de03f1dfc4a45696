#pragma once

#include <map>

#include "backends/cpu/program/memory_plan.h"
#include "backends/cpu/program/plan_table.h"

namespace skewline::cpu {

/// Turns instructions into calls, and moves as little as it can. A node that only picks elements makes no
/// call: its result is a view, at an offset and with strides, and is copied only for a reader that needs it
/// dense. A piece of a Concat lives in the Concat's result.
class CallList {
 public:
  /// What is needed to run them.
  struct Calls {
    /// Those that the table cannot hold, by routine, pitch and forms.
    std::map<std::vector<int64_t>, RoutinePlan> own_plans;
    /// For calls whose values are not just their instruction's.
    std::deque<std::vector<ValueId>> value_lists;
    std::vector<Call> in_order;
    /// By value. Those that copying has added come after the values of the sequence.
    std::vector<Address> addresses;
  };

  CallList(const KernelSequence& sequence, Forms& forms, PlanTable& table, Device& device);

  void add(const KernelSequence::Instruction& instruction);
  /// Makes a result of the instruction another name for `source`.
  void add_alias(const KernelSequence::Instruction& instruction, ValueId result, ValueId source);

  /// The value whose whole memory holds this output.
  ValueId home_of_output(ValueId id) const { return calls_.addresses[id].home; }
  /// Null for a value that no instruction makes.
  const KernelSequence::Instruction* maker_of(ValueId id) const { return makers_[id]; }

  Calls finish();

 private:
  const RoutinePlan& plan(const KernelSequence::Instruction& instruction, std::span<const ValueId> values);
  void note_result(const KernelSequence::Instruction& instruction, ValueId id);
  ValueId dense_copy_of(ValueId id);
  ValueId add_value(int form, const KernelSequence::Instruction* maker);
  void add_copy(ValueId from, ValueId to);
  bool fills_its_home(ValueId id) const;
  void order_calls();

  Forms& forms_;
  PlanTable& table_;
  Device& device_;
  Calls calls_;
  /// Homes, each with its place in a Concat's result. Inner Concats come first.
  std::vector<std::pair<ValueId, Address>> pieces_;
  // By value.
  std::vector<const KernelSequence::Instruction*> makers_;
  std::vector<ValueId> copies_;
  std::vector<bool> is_output_;
  /// Whether a call writes it, and it is neither an output's home nor a piece already.
  std::vector<bool> is_movable_;
  std::vector<bool> is_piece_;
};

}  // namespace skewline::cpu
