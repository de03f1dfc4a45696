#include "backends/cpu/program/call_list.h"

#include <algorithm>

#include "backends/cpu/program/call_order.h"

namespace skewline::cpu {

CallList::CallList(const KernelSequence& sequence, Forms& forms, PlanTable& table, Device& device)
    : forms_(forms),
      table_(table),
      device_(device),
      makers_(forms.of.size()),
      copies_(makers_.size(), -1),
      is_output_(makers_.size()),
      is_movable_(makers_.size()),
      is_piece_(makers_.size()) {
  calls_.addresses.reserve(makers_.size());
  for (ValueId id = 0; id < std::ssize(makers_); ++id) calls_.addresses.push_back({id});
  for (const ValueId id : sequence.outputs) is_output_[id] = true;
}

void CallList::add(const KernelSequence::Instruction& instruction) {
  std::span<const ValueId> values = instruction.values;
  const RoutinePlan* shared = &plan(instruction, values);
  if (!shared->refused.empty()) {
    std::vector<ValueId> dense = instruction.values;
    for (const Slot slot : shared->refused) dense[slot] = dense_copy_of(dense[slot]);
    values = calls_.value_lists.emplace_back(std::move(dense));
    shared = &plan(instruction, values);
  }
  if (shared->thunk)
    calls_.in_order.push_back(
        {&instruction, shared, values, values.first(instruction.reads.size()), instruction.writes});
  for (const auto& [slot, offset] : shared->pieces) {
    const ValueId home = calls_.addresses[values[slot]].home;
    if (!is_movable_[home] || !fills_its_home(values[slot])) continue;
    is_movable_[home] = false;
    is_piece_[home] = true;
    pieces_.emplace_back(home, Address{instruction.writes[0], offset});
  }
  for (size_t index = 0; const ValueId id : instruction.writes) {
    forms_.of[id] = shared->forms[index];
    is_movable_[id] = static_cast<bool>(shared->thunk);
    if (!shared->view_offsets.empty()) {
      calls_.addresses[id] = calls_.addresses[values[0]];
      calls_.addresses[id].offset += shared->view_offsets[index];
    }
    note_result(instruction, id);
    ++index;
  }
}

void CallList::add_alias(const KernelSequence::Instruction& instruction, ValueId result, ValueId source) {
  calls_.addresses[result] = calls_.addresses[source];
  forms_.of[result] = forms_.of[source];
  note_result(instruction, result);
}

const RoutinePlan& CallList::plan(const KernelSequence::Instruction& instruction,
                                  std::span<const ValueId> values) {
  if (const RoutinePlan* shared = table_.plan_of(instruction, values, forms_, device_)) return *shared;
  std::vector<int64_t> key{instruction.routine, instruction.pitch};
  for (const ValueId id : values) key.push_back(forms_.of[id]);
  if (!calls_.own_plans.contains(key))
    calls_.own_plans[key] = plan_routine(instruction, values, forms_, device_);
  return calls_.own_plans[key];
}

// A view that leaves, or that is a small part of a result, is copied at once. Its home can then go.
void CallList::note_result(const KernelSequence::Instruction& instruction, ValueId id) {
  makers_[id] = &instruction;
  if (forms_.count(id) == 0) calls_.addresses[id] = {id};
  const ValueId home = calls_.addresses[id].home;
  const bool is_whole = fills_its_home(id) && !is_piece_[home];
  if (home != id &&
      (is_output_[id] ? !is_whole : makers_[home] && forms_.count(id) <= forms_.count(home) / 4)) {
    const ValueId view = add_value(forms_.of[id], makers_[id]);
    calls_.addresses[view] = std::exchange(calls_.addresses[id], {id});
    add_copy(view, id);
  }
  if (is_output_[id]) is_movable_[calls_.addresses[id].home] = false;
}

ValueId CallList::dense_copy_of(ValueId id) {
  if (copies_[id] < 0) add_copy(id, copies_[id] = add_value(Forms::kNone, makers_[id]));
  return copies_[id];
}

ValueId CallList::add_value(int form, const KernelSequence::Instruction* maker) {
  const auto id = static_cast<ValueId>(makers_.size());
  forms_.of.push_back(form);
  calls_.addresses.push_back({id});
  makers_.push_back(maker);
  is_movable_.push_back(false);
  is_piece_.push_back(false);
  return id;
}

void CallList::add_copy(ValueId from, ValueId to) {
  const RoutinePlan& shared = table_.plan_of_copy(from, forms_, device_);
  forms_.of[to] = shared.forms[0];
  is_movable_[to] = true;
  const std::span<const ValueId> values = calls_.value_lists.emplace_back(std::vector{from, to});
  calls_.in_order.push_back({makers_[from], &shared, values, values.first(1), values.last(1), true});
}

bool CallList::fills_its_home(ValueId id) const {
  const ValueId home = calls_.addresses[id].home;
  return id == home ||
         (forms_.is_dense(id) && forms_.is_dense(home) && forms_.bytes(id) == forms_.bytes(home));
}

void CallList::order_calls() {
  // Smaller values all fit the caches, and such a request would notice the planning.
  constexpr size_t kLeastBytes = size_t{1} << 20;
  std::vector<size_t> bytes(makers_.size());
  for (const Call& call : calls_.in_order) {
    if (call.instruction->node->has_constraints()) return;
    for (const ValueId id : call.writes) bytes[id] = forms_.bytes(id);
  }
  if (std::ranges::none_of(bytes, [](size_t size) { return size >= kLeastBytes; })) return;
  for (const auto& [piece, place] : pieces_) bytes[piece] = 0;
  std::vector<CallBuffers> buffers;
  for (const Call& call : calls_.in_order) {
    CallBuffers& touched = buffers.emplace_back();
    for (const ValueId id : call.reads) touched.reads.push_back(calls_.addresses[id].home);
    touched.writes.assign(call.writes.begin(), call.writes.end());
  }
  const std::vector<Call> given = std::exchange(calls_.in_order, {});
  for (const size_t index : frugal_order(buffers, bytes)) calls_.in_order.push_back(given[index]);
}

CallList::Calls CallList::finish() {
  // The order follows from who writes each home, so the pieces move in afterwards.
  order_calls();
  const auto resolved = [&](Address address) {
    const Address outer = calls_.addresses[address.home];
    return Address{outer.home, outer.offset + address.offset};
  };
  for (size_t index = pieces_.size(); index-- > 0;)
    calls_.addresses[pieces_[index].first] = resolved(pieces_[index].second);
  for (Address& address : calls_.addresses) address = resolved(address);
  return std::move(calls_);
}

}  // namespace skewline::cpu
