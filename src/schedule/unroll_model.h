#pragma once

#include "schedule/loop_body.h"

namespace skewline {

/// How a loop of N trips becomes a prologue, a loop of N - U trips and an epilogue, where U is the unroll
/// factor.
class UnrollModel {
 public:
  /// All that a model may know of an operation.
  struct Slot {
    OpClass op_class;
    int stage = 0;
    int piece = 0;
  };

  virtual ~UnrollModel() = default;

  virtual int unroll_factor() const = 0;
  /// How many of the operation's U copies come before the loop. On trip k it works on that iteration plus k.
  virtual int iterations_before(Slot slot) const = 0;
  /// Instances run in the order of this. `iteration` is apparent: from 0 to U, as if the loop made one trip.
  virtual int position(Slot slot, int iteration) const = 0;
  virtual bool has_stages() const { return false; }
  virtual bool allows(Slot /*slot*/) const { return true; }

  /// The iteration that copy number `copy`, from 0 to U - 1, works on.
  int apparent_iteration(Slot slot, int copy) const {
    return copy < iterations_before(slot) ? copy : copy + 1;
  }
};

/// Each trip loads the next iteration and stores the one before, beside its compute.
class IoOverlap final : public UnrollModel {
 public:
  int unroll_factor() const override { return 2; }
  int iterations_before(Slot slot) const override;
  int position(Slot slot, int iteration) const override;
};

/// Each trip runs every stage, each on the iteration before its predecessor's.
class Pipelining final : public UnrollModel {
 public:
  Pipelining(int stages, bool overlaps_input, bool overlaps_output)
      : low_(overlaps_input ? 0 : 1), high_(overlaps_output ? stages : stages - 1) {}

  int unroll_factor() const override { return high_ - low_ + 1; }
  int iterations_before(Slot slot) const override;
  int position(Slot slot, int iteration) const override;
  bool has_stages() const override { return true; }
  bool allows(Slot slot) const override;

 private:
  int low_;
  int high_;
};

/// Pipelining for stages whose weights do not stay in memory. A stage's turn is a series of pieces, and the
/// weights of each are loaded while the piece before it computes. Those of the first are loaded a trip ahead.
class WeightPrefetch final : public UnrollModel {
 public:
  /// The weights of one piece are in use while those of the next arrive.
  static constexpr int kLivePieces = 2;

  /// No stage has more than `pieces`.
  WeightPrefetch(int stages, int pieces) : stages_(stages, true, true), pieces_(pieces) {}

  int unroll_factor() const override { return stages_.unroll_factor(); }
  int iterations_before(Slot slot) const override;
  int position(Slot slot, int iteration) const override;
  bool has_stages() const override { return true; }

 private:
  Pipelining stages_;
  int pieces_;
};

/// Training, in which a slot's stage is its turn: the forward passes come in order, the last goes straight on
/// into its backward pass, and the other backward passes follow in reverse. A forward pass leads by the
/// number of stages after it, so that each stage then alternates between its two turns.
class OneForwardOneBackward final : public UnrollModel {
 public:
  explicit OneForwardOneBackward(int stages) : stages_(stages) {}

  int unroll_factor() const override { return stages_; }
  int iterations_before(Slot slot) const override;
  int position(Slot slot, int iteration) const override;
  bool has_stages() const override { return true; }

 private:
  int stages_;
};

}  // namespace skewline
