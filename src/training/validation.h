#pragma once

#include "compiler/training/both_passes.h"
#include "device/device.h"
#include "formats/checkpoint.h"
#include "training/batches.h"

namespace skewline::train {

/// Runs the model as it would be saved, with no dropout and with its running statistics, and scores it.
class Validator {
 public:
  /// `model` has its facts.
  Validator(const Module& model, const TrainOptions& options);

  /// Of all the pieces together. Weights that `entries` lacks are the model's. The programs last only for the
  /// call, and take the frozen weights that are packed already from `packed`.
  Validation score(const std::vector<MicroBatch>& pieces, const std::vector<Checkpoint::Entry>& entries,
                   const DeviceSpec& device, const WeightStore& packed);

 private:
  ForwardPass forward_;
  BothPasses compiled_;
};

}  // namespace skewline::train
