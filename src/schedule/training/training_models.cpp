#include "schedule/training/training_models.h"

namespace skewline {
namespace {

/// Trips follow each other, and within one so do its `places`, and within one of those the classes.
int position_in_trips(const UnrollModel& model, UnrollModel::Slot slot, int iteration, int place,
                      int places) {
  constexpr int kClasses = static_cast<int>(OpClass::HelperAfter) + 1;
  const int trip = iteration - model.iterations_before(slot) + model.unroll_factor();
  return (trip * places + place) * kClasses + static_cast<int>(slot.op_class);
}

}  // namespace

int InterleavedStages::iterations_before(Slot slot) const {
  return slot.op_class == OpClass::IoBefore ? unroll_factor() : unroll_factor() - 1 - slot.stage / laps_;
}

int InterleavedStages::position(Slot slot, int iteration) const {
  return position_in_trips(*this, slot, iteration, slot.stage, turns_);
}

int ZeroBubble::iterations_before(Slot slot) const {
  if (slot.piece == kEnd) return 0;
  // Backward turns count down from the last stage, as do the trips by which their weights lead the end.
  if (slot.piece == kWeights) return slot.stage - (stages_ - 1);
  return alternating_.iterations_before(slot) + stages_ - 1;
}

int ZeroBubble::position(Slot slot, int iteration) const {
  const int turns = 2 * stages_ - 1;
  return position_in_trips(*this, slot, iteration, slot.piece * turns + slot.stage, (kEnd + 1) * turns);
}

}  // namespace skewline
