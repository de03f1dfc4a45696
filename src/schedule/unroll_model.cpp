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

int PlainUnrolling::position(Slot slot, int iteration) const {
  return static_cast<int>(std::ranges::find(kUnstagedClasses, slot.op_class) - kUnstagedClasses.begin() +
                          std::ssize(kUnstagedClasses) * iteration);
}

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

}  // namespace skewline
