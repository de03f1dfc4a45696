#include "schedule/training/training_models.h"

#include <algorithm>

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
  // The turns of the forward passes count up to the last stage, and those of the backward passes on from
  // there.
  const int to_last_stage = last_stage_ - slot.stage;
  if (slot.piece == kWeights) return -2 * to_last_stage;
  return 2 * (last_stage_ + std::max(to_last_stage, 0)) + (slot.op_class == OpClass::IoBefore ? 1 : 0);
}

int ZeroBubble::position(Slot slot, int iteration) const {
  const int turns = 2 * last_stage_ + 1;
  return position_in_trips(*this, slot, iteration, slot.piece * turns + slot.stage, (kEnd + 1) * turns);
}

}  // namespace skewline
