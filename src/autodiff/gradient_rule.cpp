#include "autodiff/gradient_rule.h"

#include "ops/infer.h"
#include "ops/operator_table.h"

namespace skewline::train {
namespace {

const OperatorTable<GradientRule>& all_rules() {
  static const auto kTable = [] {
    OperatorTable<GradientRule> table;
    for (const auto family :
         {elementwise_gradients, movement_gradients, reduction_gradients, matrix_gradients, window_gradients,
          composite_gradients, resize_gradients, contributed_gradients, attention_gradients, rotary_gradients,
          recurrent_gradients, control_gradients}) {
      for (const GradientRule& rule : family()) {
        for (const std::string_view type : rule.types) table.add(rule.domain, type, rule);
      }
    }
    return table;
  }();
  return kTable;
}

}  // namespace

Term Backward::second_output() const {
  if (node().output_count() < 2) node().add_output();
  update_facts(node());
  return y(1);
}

Term Backward::so_far(Term x) const {
  const auto found = tape_.sums.find(x.value);
  return found == tape_.sums.end() ? zeros_like(x) : x.with(found->second);
}

// A gradient has the shape of its value, whether or not inference can tell.
void Backward::set_sum(const Value* x, Term total) {
  if (total->producer() && x->shape) {
    total->dtype = x->dtype;
    total->shape = x->shape;
  }
  tape_.sums[x] = total.value;
}

void Backward::give(Term operand, Term gradient) {
  if (!wants(operand)) return;
  const Value* input = operand.value;
  const auto before = tape_.sums.find(input);
  Value* const earlier = before == tape_.sums.end() ? nullptr : before->second;
  set_sum(input, gradient);
  if (earlier) set_sum(input, gradient + gradient.with(earlier));
}

void Backward::give_summed(size_t slot, Term gradient) {
  if (wants(slot)) give(slot, sum_to(gradient, x(slot)));
}

void Backward::give_sparse(size_t slot, FunctionRef<Term(Term)> add) {
  if (wants(slot)) set_sum(node().input(slot), add(so_far(x(slot))));
}

const GradientRule* find_gradient_rule(const Operator& op) { return all_rules().find(op); }

std::vector<std::string> differentiable_operators() {
  std::vector<std::string> types;
  for (const auto& [name, rule] : all_rules()) {
    const std::string_view type = name.second;
    if (rule.smooth_inputs > 0 && !type.starts_with(kInternalPrefix)) types.emplace_back(type);
  }
  std::ranges::sort(types);
  return types;
}

}  // namespace skewline::train
