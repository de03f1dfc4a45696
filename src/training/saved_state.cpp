#include "training/saved_state.h"

#include "autodiff/objective.h"
#include "base/fail.h"
#include "ir/copy.h"

namespace skewline::train {
namespace {

std::vector<Checkpoint::Entry> in_order(std::vector<Checkpoint::Entry> entries, const ForwardPass& forward) {
  std::vector<Checkpoint::Entry> ordered;
  for (const Weight& weight : forward.parameters) {
    const auto found = std::ranges::find(entries, weight.name, &Checkpoint::Entry::name);
    if (found == entries.end()) fail("it has no weight '{}'", weight.name);
    if (found->value.shape() != weight.initial.shape())
      fail("its '{}' is {}, but the model's is {}", weight.name, describe(found->value),
           describe(weight.initial));
    ordered.push_back(std::move(*found));
    entries.erase(found);
  }
  if (!entries.empty()) fail("its '{}' is not among the weights that are trained", entries.front().name);
  return ordered;
}

}  // namespace

void fit_to_model(Checkpoint& saved, const ForwardPass& forward, const Optimizer& optimizer) {
  if (saved.optimizer != optimizer.name())
    fail("it was trained with {}, not {}", saved.optimizer, optimizer.name());
  saved.entries = in_order(std::move(saved.entries), forward);
  if (saved.best_step > 0) saved.best = in_order(std::move(saved.best), forward);
  for (size_t index = 0; Checkpoint::Entry& entry : saved.entries) {
    const size_t moments = index++ < forward.weight_count ? optimizer.moments() : 0;
    if (entry.moments.size() != moments && saved.steps > 0)
      fail("it has {} moments of '{}', and the optimizer needs {}", entry.moments.size(), entry.name,
           moments);
    entry.moments.resize(std::min(entry.moments.size(), moments));
  }
}

Module trained_model(const Module& model, const TrainOptions& options,
                     const std::vector<Checkpoint::Entry>& entries) {
  std::map<std::string, Tensor> trained;
  for (const Checkpoint::Entry& entry : entries) trained[entry.name] = entry.value;
  Module result = clone(model);
  if (options.lora > 0) place_adapters(result, adapter_choice(options), trained);
  set_inference_mode(result);
  store_weights(result, trained);
  return result;
}

}  // namespace skewline::train
