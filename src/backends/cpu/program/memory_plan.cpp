#include "backends/cpu/program/memory_plan.h"

#include <algorithm>

#include "backends/cpu/program/arena_layout.h"
#include "device/poison.h"

namespace skewline::cpu {
namespace {

/// Whether the call may write `result` over the home of `read`, once nothing else needs that.
bool may_overwrite(const Call& call, ValueId read, ValueId result, std::span<const Address> addresses,
                   const Forms& forms) {
  if (call.is_copy || forms.of[read] != forms.of[result] || addresses[result].home != result) return false;
  const ValueId home = addresses[read].home;
  // Any other view of that memory would be read at other places than are written.
  int64_t readers = 0;
  for (const ValueId id : call.reads) {
    if (addresses[id].home != home) continue;
    if (!forms.is_dense(id) || forms.bytes(id) != forms.bytes(home)) return false;
    ++readers;
  }
  const Value* named = call.instruction->kernel.overwrites;
  if (!named) return call.instruction->works_in_place;
  return call.values[call.instruction->slots.at(named)] == read && readers == 1;
}

}  // namespace

MemoryPlan::MemoryPlan(std::span<const Call> calls, std::span<const Address> addresses,
                       const std::vector<bool>& is_output, const KernelSequence& sequence,
                       const Forms& forms) {
  const auto home_of = [&](ValueId id) { return addresses[id].home; };
  std::vector<const Call*> last_use(addresses.size());
  for (const Call& call : calls) {
    for (const auto touched : {call.reads, call.writes}) {
      for (const ValueId id : touched) last_use[home_of(id)] = &call;
    }
  }

  ArenaLayout arena;
  std::vector<std::optional<size_t>> offsets(addresses.size());  // of the buffers that are alive
  std::map<ValueId, ValueId> donors;                             // likewise
  for (ValueId id = 0; id < std::ssize(sequence.is_deciding); ++id) {
    if (sequence.is_reusable[id]) donors[id] = id;
  }
  for (const Call& call : calls) {
    const auto dies_here = [&](ValueId id) { return offsets[home_of(id)] && last_use[home_of(id)] == &call; };
    for (const ValueId id : call.writes) {
      const auto suits = [&](ValueId read) {
        return last_use[home_of(read)] == &call && may_overwrite(call, read, id, addresses, forms);
      };
      const auto donated = std::ranges::find_if(call.reads, [&](ValueId read) {
        return donors.contains(home_of(read)) && !is_output[home_of(read)] && suits(read);
      });
      if (donated != call.reads.end()) {
        donations.emplace_back(id, donors[id] = donors.extract(home_of(*donated)).mapped());
        continue;
      }
      // The first piece of a Concat brings its result to life.
      const ValueId home = home_of(id);
      if (is_output[home] || offsets[home]) continue;
      const auto dying =
          std::ranges::find_if(call.reads, [&](ValueId read) { return dies_here(read) && suits(read); });
      offsets[home] = dying == call.reads.end() ? arena.allocate(forms.bytes(home) + kRedZone)
                                                : std::exchange(offsets[home_of(*dying)], {});
      slices.push_back({home, *offsets[home], forms.bytes(home)});
    }
    for (const auto touched : {call.reads, call.writes}) {
      for (const ValueId id : touched) {
        if (dies_here(id))
          arena.free(*std::exchange(offsets[home_of(id)], {}), forms.bytes(home_of(id)) + kRedZone);
      }
    }
  }
  arena_size = arena.size();
}

}  // namespace skewline::cpu
