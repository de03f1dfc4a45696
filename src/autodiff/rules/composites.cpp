#include "autodiff/gradient_rule.h"
#include "base/fail.h"

namespace skewline::train {
namespace {

/// Input `slot`, which has an element for each channel, shaped to be broadcast against the data.
Term per_channel(const Backward& g, size_t slot) {
  return along_axis(cast(g.x(slot), g.x()->dtype), 0, g.x()->rank() - 1);
}

// The scale and the spread are one factor, so that the backward pass keeps only the centred data.
Term normalized(const Backward& g, Term centred, Term variance) {
  const Term spread = op("Sqrt", {variance + g.attributes().real("epsilon", 1e-5F)});
  return centred * (per_channel(g, 1) / spread) + per_channel(g, 2);
}

std::vector<Term> batch_norm(const Backward& g) {
  if (g.x()->rank() < 2) fail("its data has no axis of channels");
  if (g.attributes().integer("training_mode", 0) == 0)
    return {normalized(g, g.x() - per_channel(g, 3), per_channel(g, 4))};
  Ints others = axes_between(1, g.x()->rank());
  others.front() = 0;
  const Term centre = mean(g.x(), others);
  const Term centred = g.x() - centre;
  const Term variance = mean(centred * centred, others);
  const auto running = [&](Term before, Term current) {
    const double momentum = g.attributes().real("momentum", 0.9F);
    return before * momentum + cast(squeeze(current, others), before->dtype) * (1 - momentum);
  };
  return {normalized(g, centred, variance), running(g.x(3), centre), running(g.x(4), variance)};
}

std::vector<Term> instance_norm(const Backward& g) {
  const Ints spatial = axes_between(2, g.x()->rank());
  const Term centred = g.x() - mean(g.x(), spatial);
  return {normalized(g, centred, mean(centred * centred, spatial))};
}

std::vector<Term> likelihood_loss(const Backward& g) {
  const Term log_probabilities =
      g.node().is("SoftmaxCrossEntropyLoss") ? op("LogSoftmax", {g.x()}, {{"axis", int64_t{1}}}) : g.x();
  Term labels = cast(g.x(1), DType::Int64);
  const auto* ignored = g.attributes().find<int64_t>("ignore_index");
  const Term is_ignored =
      ignored ? equal(labels, labels.number(static_cast<double>(*ignored))) : labels < labels;
  labels = except_where(is_ignored, labels);
  const Term weights = except_where(is_ignored, g.x(2) ? op("Gather", {g.x(2), labels}) : g.x().number(1));
  const Term picked =
      squeeze(op("GatherElements", {log_probabilities, unsqueeze(labels, {1})}, {{"axis", int64_t{1}}}), {1});
  Term loss = except_where(is_ignored, -picked) * weights;
  const std::string reduction = g.attributes().string("reduction", "mean");
  const Ints all = axes_between(0, labels->rank());
  if (reduction != "none") loss = sum(loss, all, false);
  if (reduction == "mean") loss = loss / sum(weights, all, false);
  return {loss, log_probabilities};
}

}  // namespace

std::vector<GradientRule> composite_gradients() {
  return {
      {.types = {"BatchNormalization"}, .smooth_inputs = 5, .spell_out = batch_norm},
      {.types = {"InstanceNormalization"}, .smooth_inputs = 3, .spell_out = instance_norm},
      {.types = {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"},
       .smooth_inputs = 3,
       .spell_out = likelihood_loss},
  };
}

}  // namespace skewline::train
