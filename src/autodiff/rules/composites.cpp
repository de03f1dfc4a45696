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

std::vector<Term> group_norm(const Backward& g) {
  const Term x = g.x();
  if (x->rank() < 2 || g.attributes().integer("num_groups", 0) < 1)
    fail("its data has no groups of channels");
  const Term groups = x.integers({g.attributes().integer("num_groups", 0)});
  const Term grouped =
      reshape(x, concat({sizes_of(x, 0, 1), groups, sizes_of(x, 1, 2) / groups, sizes_of(x, 2, x->rank())}));
  const Ints members = axes_between(2, grouped->rank());
  const Term centred = grouped - mean(grouped, members);
  const Term spread = op("Sqrt", {mean(centred * centred, members) + g.attributes().real("epsilon", 1e-5F)});
  return {reshape(centred / spread, sizes_of(x)) * per_channel(g, 1) + per_channel(g, 2)};
}

std::vector<Term> depth_to_space(const Backward& g) {
  const Term x = g.x();
  if (x->rank() != 4) fail("its data needs four axes");
  const Term side = x.integers({g.attributes().integer("blocksize", 1)});
  const Term images = sizes_of(x, 0, 1);
  const Term channels = sizes_of(x, 1, 2) / (side * side);
  const Term blocks = g.attributes().string("mode", "DCR") == "DCR"
                          ? transpose(reshape(x, concat({images, side, side, channels, sizes_of(x, 2, 4)})),
                                      {0, 3, 4, 1, 5, 2})
                          : transpose(reshape(x, concat({images, channels, side, side, sizes_of(x, 2, 4)})),
                                      {0, 1, 4, 2, 5, 3});
  return {reshape(blocks, concat({images, channels, sizes_of(x, 2, 4) * side}))};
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
      {.types = {"GroupNormalization"}, .smooth_inputs = 3, .spell_out = group_norm},
      {.types = {"DepthToSpace"}, .smooth_inputs = 1, .spell_out = depth_to_space},
      {.types = {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"},
       .smooth_inputs = 3,
       .spell_out = likelihood_loss},
  };
}

}  // namespace skewline::train
