#include "training/validation.h"

#include "autodiff/objective.h"
#include "ir/elements.h"
#include "planner/training/training_steps.h"
#include "runtime/executable.h"

namespace skewline::train {

Validator::Validator(const Module& model, const TrainOptions& options)
    : forward_(prepare_forward_pass(model, options, Purpose::Validation)),
      compiled_(compile_forward_pass(forward_)) {}

Validation Validator::score(const std::vector<MicroBatch>& pieces,
                            const std::vector<Checkpoint::Entry>& entries, const DeviceSpec& device,
                            const WeightStore& packed) {
  std::vector<Tensor> weights(forward_.module.graph->input_ports().size());
  for (const Weight& weight : forward_.parameters) {
    const auto entry = std::ranges::find(entries, weight.name, &Checkpoint::Entry::name);
    weights[weight.input] = entry == entries.end() ? weight.initial : entry->value;
  }
  compiled_.weights = packed;
  Trace trace;
  Executable executable(schedule_training(compiled_, {{device}, {0}}, std::nullopt), trace,
                        {.resident = weights});

  Validation total;
  double right = 0;
  int64_t counted = 0;
  for (const MicroBatch& piece : pieces) {
    const Values results = executable.run(inputs_of(forward_, piece, 0));
    total.loss += loss_of(forward_, piece, results);
    if (forward_.loss != Loss::CrossEntropy) continue;
    right += single_number(results[ForwardPass::kRightOutput].tensor()).value();
    const std::span<const int64_t> labels = piece.inputs.back().tensor().data<int64_t>();
    counted += std::ssize(labels) - std::ranges::count(labels, kIgnoredLabel);
  }
  if (forward_.loss == Loss::CrossEntropy)
    total.accuracy = right / static_cast<double>(std::max<int64_t>(counted, 1));
  return total;
}

}  // namespace skewline::train
