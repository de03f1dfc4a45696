#pragma once

#include "schedule/unroll_model.h"

// Schedules of training whose pipelines fill and drain faster than OneForwardOneBackward's. As there, a
// slot's stage is its turn.
namespace skewline {

/// The stages go round the devices several times, so the first micro-batch reaches the last device after a
/// small part of its forward pass. A trip is one micro-batch's work on each device, and so holds a turn of
/// each lap; every so many turns, the micro-batch falls one trip behind.
class InterleavedStages final : public UnrollModel {
 public:
  InterleavedStages(int stages, int devices)
      : turns_(2 * stages - 1), laps_((stages + devices - 1) / devices) {}

  int unroll_factor() const override { return (turns_ - 1) / laps_ + 1; }
  int iterations_before(Slot slot) const override;
  int position(Slot slot, int iteration) const override;
  bool has_stages() const override { return true; }

 private:
  int turns_;
  int laps_;
};

/// ZB-H2 of Qi et al., "Zero Bubble Pipeline Parallelism". A forward pass leads by two trips for each later
/// stage, which fills the wait for the first gradient. No other stage waits for the gradients of a stage's
/// weights, so it puts those off by two trips for each earlier stage, and computes them while the pipeline
/// drains.
class ZeroBubble final : public UnrollModel {
 public:
  /// A slot's piece: the turn itself, what a backward turn has put off, or what follows all of those.
  enum Piece : uint8_t { kTurn, kWeights, kEnd };

  explicit ZeroBubble(int stages) : last_stage_(stages - 1) {}

  int unroll_factor() const override { return 4 * last_stage_ + 1; }
  int iterations_before(Slot slot) const override;
  int position(Slot slot, int iteration) const override;
  bool has_stages() const override { return true; }

 private:
  int last_stage_;
};

}  // namespace skewline
