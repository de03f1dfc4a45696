#include "autodiff/gradient_rule.h"
#include "base/fail.h"
#include "ops/axes.h"

namespace skewline::train {
namespace {

/// A reduction's axes, and its result and gradient with those axes kept.
struct Reduced {
  explicit Reduced(const Backward& g) : y(g.y()), dy(g.dy()) {
    if (g.node().type.starts_with("Global")) {
      axes = axes_between(2, g.x()->rank());
      return;
    }
    const auto mask = reduced_axes(OpView(g.node()));
    if (!mask) fail("its axes are not constant");
    for (int64_t axis = 0; axis < std::ssize(*mask); ++axis) {
      if ((*mask)[axis]) axes.push_back(axis);
    }
    if (g.attributes().integer("keepdims", 1) != 0) return;
    y = unsqueeze(y, axes);
    dy = unsqueeze(dy, axes);
  }

  Ints axes;
  Term y;
  Term dy;
};

void total(Backward& g) { g.give(0, op("Expand", {Reduced(g).dy, sizes_of(g.x())})); }

void average(Backward& g) {
  const Reduced r(g);
  g.give(0, op("Expand", {r.dy / cast(count_of(g.x(), r.axes), r.dy->dtype), sizes_of(g.x())}));
}

/// Equal elements share it.
void reduced_extreme(Backward& g) {
  const Reduced r(g);
  const Term wins = cast(equal(g.x(), r.y), r.dy->dtype);
  g.give(0, wins * (r.dy / sum(wins, r.axes)));
}

void sum_of_squares(Backward& g) { g.give(0, g.x() * (Reduced(g).dy * 2)); }

// Before opset 18, ONNX has no definition of these two.
void sum_of_magnitudes(Backward& g) { g.give(0, op("Sign", {g.x()}) * Reduced(g).dy); }

void log_sum(Backward& g) {
  const Reduced r(g);
  g.give(0, op("Expand", {r.dy * op("Exp", {-r.y}), sizes_of(g.x())}));
}

void length(Backward& g) {
  const Reduced r(g);
  g.give(0, g.x() * only_where(r.y > 0, r.dy / r.y));
}

void log_sum_exp(Backward& g) {
  const Reduced r(g);
  g.give(0, op("Exp", {g.x() - r.y}) * r.dy);
}

void cumulative_sum(Backward& g) {
  Attributes backwards = g.attributes();
  backwards.set("reverse", int64_t{backwards.integer("reverse", 0) == 0});
  g.give(0, op("CumSum", {g.dy(), g.x(1)}, backwards));
}

void softmax(Backward& g) {
  const auto [first, end] = softmax_axes(OpView(g.node()));
  const Ints axes = axes_between(first, end);
  const Term y = g.y();
  const Term dy = g.dy();
  g.give(0, g.node().is("Softmax") ? y * (dy - sum(dy * y, axes)) : dy - op("Exp", {y}) * sum(dy, axes));
}

// The statistics are computed again, which costs less than to keep the normalized data.
void normalization(Backward& g) {
  const int64_t rank = g.x()->rank();
  const Ints axes = axes_between(resolve_axis(g.attributes().integer("axis", -1), rank), rank);
  const bool is_centred = g.node().is("LayerNormalization");
  const Term centred = is_centred ? g.x() - mean(g.x(), axes) : g.x();
  const Term variance = mean(centred * centred, axes) + g.attributes().real("epsilon", 1e-5F);
  const Term inverse = op("Reciprocal", {op("Sqrt", {variance})});
  const Term unit = centred * inverse;
  const Term scaled = cast(g.dy() * g.x(1), g.x()->dtype);
  const Term across = scaled - unit * mean(scaled * unit, axes);
  g.give(0, (is_centred ? across - mean(scaled, axes) : across) * inverse);
  g.give_summed(1, g.dy() * cast(unit, g.y()->dtype));
  g.give_summed(2, g.dy());
}

}  // namespace

std::vector<GradientRule> reduction_gradients() {
  return {
      {{"ReduceSum"}, 1, total},
      {{"ReduceMean", "GlobalAveragePool"}, 1, average},
      {{"ReduceMax", "ReduceMin", "GlobalMaxPool"}, 1, reduced_extreme},
      {{"ReduceSumSquare"}, 1, sum_of_squares},
      {{"ReduceL1"}, 1, sum_of_magnitudes},
      {{"ReduceLogSum"}, 1, log_sum},
      {{"ReduceL2"}, 1, length},
      {{"ReduceLogSumExp"}, 1, log_sum_exp},
      {{"CumSum"}, 1, cumulative_sum},
      {{"Softmax", "LogSoftmax"}, 1, softmax},
      {{"LayerNormalization", "RMSNormalization"}, 3, normalization},
  };
}

}  // namespace skewline::train
