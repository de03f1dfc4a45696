#include "backends/cpu/lower/group_norm.h"

#include "backends/cpu/kernels/kernel.h"

namespace skewline::cpu {
namespace {

Replacement recognize_group_norm(Node& back, Builder& b) {
  const Node* norm = b.sole_producer(back.input(0), "InstanceNormalization");
  const Node* grouping = norm ? b.producer(norm->input(0), "Reshape") : nullptr;
  if (!grouping || !has_only_float32(*norm)) return {};
  Value* x = grouping->input(0);
  const Value& grouped = *grouping->output();
  if (x->rank() < 2 || grouped.rank() < 3 || !x->has_shape_of(*back.output()) ||
      grouped.dim(0) != x->dim(0) || !x->dim(1).is_constant() || !grouped.dim(1).is_constant())
    return {};
  const int64_t channels = x->dim(1).value();
  const int64_t groups = grouped.dim(1).value();
  if (groups < 1 || channels % groups != 0) return {};
  const auto per_channel = [&](Value* per_group) {
    return b.reshape(b.op("Expand", {b.unsqueeze(per_group, {1}), b.integers({groups, channels / groups})}),
                     {-1});
  };
  return b.op("GroupNormalization", {x, per_channel(norm->input(1)), per_channel(norm->input(2))},
              {{"num_groups", groups}, {"epsilon", norm->attributes.real("epsilon", 1e-5F)}});
}

}  // namespace

RuleSet group_norm_rules() {
  return {Rule("recognize-group-norm", "").on({"Reshape"}).replace(Rule::OnNode(recognize_group_norm))};
}

}  // namespace skewline::cpu
