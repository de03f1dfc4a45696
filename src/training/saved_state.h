#pragma once

#include "compiler/training/forward_pass.h"
#include "formats/checkpoint.h"
#include "training/optimizer.h"

// Between a trainer and the files that it reads and writes.
namespace skewline::train {

/// Puts the entries in the order of the parameters. Throws if it is of another model or optimizer.
void fit_to_model(Checkpoint& saved, const ForwardPass& forward, const Optimizer& optimizer);

/// The model, set for inference, with these weights or adapters.
Module trained_model(const Module& model, const TrainOptions& options,
                     const std::vector<Checkpoint::Entry>& entries);

}  // namespace skewline::train
