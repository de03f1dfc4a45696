#pragma once

#include <vector>

#include "compiler/training/forward_pass.h"

// Examples lie along the first axis of every array. A scalar is the same for all.
namespace skewline::train {

/// Throws an InputError unless all arrays have the same number, and some.
int64_t count_examples(const Feed& data);

/// The batch of a run's step. Each epoch has an order of its own, which follows from the seed.
class Shuffler {
 public:
  Shuffler(const Feed& data, int64_t batch_size, int64_t seed);

  int64_t steps_per_epoch() const;
  Feed batch(int64_t step);

 private:
  const Feed& data_;
  int64_t batch_size_;
  uint64_t key_;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
};

struct MicroBatch {
  /// As the signature binds them. They view the batch.
  std::vector<Datum> inputs;
  /// What its loss is multiplied by, for the sum of all to be the batch's mean.
  float share;
};

/// Into `count` of nearly one size, or as many as there are examples. Throws an InputError on what the model
/// does not take.
std::vector<MicroBatch> divide_batch(const ForwardPass& forward, const Feed& batch, int64_t count);

/// The inputs of the graph that come with a micro-batch. Dropout draws from the `key`.
std::vector<Datum> inputs_of(const ForwardPass& forward, const MicroBatch& piece, uint64_t key);

/// Its share of the batch's loss, or 0 where another rank computes that. Throws an InputError if the target
/// has turned out not to have the shape of the prediction.
double loss_of(const ForwardPass& forward, const MicroBatch& piece, const std::vector<Datum>& results);

}  // namespace skewline::train
