#include "schedule/unroll_model.h"

#include <algorithm>
#include <array>

namespace skewline {
namespace {

using enum OpClass;

/// A stage's turn is this long, so the IO that an offset puts outside it runs beside other turns.
constexpr int kTurn = 10;
constexpr std::array kOffsets{2, 3, 7, 10, 11, 14, 15, 16, 18, 19, 23, 26};
constexpr std::array kUnstagedClasses{HelperBefore, IoBefore, CopyToCompute, Compute,
                                      CopyToIo,     IoAfter,  HelperAfter};

int time_of(OpClass op_class, int turn) { return kOffsets[static_cast<size_t>(op_class)] + kTurn * turn; }

/// -1 for what runs a turn ahead of its stage, and 1 for what runs a turn behind.
int lateness(OpClass op_class) { return op_class <= CopyToCompute ? -1 : op_class >= IoAfter ? 1 : 0; }

}  // namespace

int IoOverlap::iterations_before(Slot slot) const { return 1 - lateness(slot.op_class); }

// The rank among all instances of a pipeline of one stage.
int IoOverlap::position(Slot slot, int iteration) const {
  int earlier = 0;
  for (const OpClass other : kUnstagedClasses) {
    for (int turn = 0; turn <= unroll_factor(); ++turn)
      earlier +=
          std::pair(time_of(other, turn), turn) < std::pair(time_of(slot.op_class, iteration), iteration) ? 1
                                                                                                          : 0;
  }
  return earlier;
}

int Pipelining::iterations_before(Slot slot) const {
  return std::clamp(high_ - slot.stage - lateness(slot.op_class), 0, unroll_factor());
}

int Pipelining::position(Slot slot, int iteration) const {
  return time_of(slot.op_class, slot.stage + iteration);
}

bool Pipelining::allows(Slot slot) const {
  const int effective = slot.stage + lateness(slot.op_class);
  return effective >= low_ - 1 && effective <= high_;
}

int WeightPrefetch::iterations_before(Slot slot) const {
  return stages_.iterations_before(slot.piece > 0 ? Slot{Compute, slot.stage} : slot);
}

// A turn goes: load 1, compute 0, load 2, compute 1, and so on. Its last load is the first of the next turn.
int WeightPrefetch::position(Slot slot, int iteration) const {
  const int turn = 2 * pieces_;
  const int offset = lateness(slot.op_class) < 0 ? 2 * slot.piece - 2
                     : slot.op_class == Compute  ? 2 * slot.piece + 1
                                                 : turn - 1 + lateness(slot.op_class);
  return turn * (slot.stage + iteration + 1) + offset;
}

int OneForwardOneBackward::iterations_before(Slot slot) const {
  return std::max(stages_ - 1 - slot.stage - std::min(lateness(slot.op_class), 0), 0);
}

int OneForwardOneBackward::position(Slot slot, int iteration) const {
  const int trip = iteration - iterations_before(slot) + unroll_factor();
  const int turns = 2 * stages_ - 1;
  return (trip * turns + slot.stage) * static_cast<int>(kOffsets.size()) + static_cast<int>(slot.op_class);
}

}  // namespace skewline
