#include "backends/cpu/program/routine_plan.h"

#include "backends/cpu/movement/picking.h"
#include "backends/cpu/program/blame.h"
#include "base/text.h"
#include "ir/dtype.h"
#include "ops/infer.h"

namespace skewline::cpu {
namespace {

KernelTime describe(const KernelSequence::Instruction& instruction, const Shapes& shapes) {
  KernelTime description;
  for (const Node* member : instruction.members) {
    const OpInfo* info = find_op(*member);
    description.label +=
        (description.label.empty() ? "" : "+") + member->type.substr(member->type.find('.') + 1);
    if (!info->flops) continue;
    description.flops +=
        static_cast<double>(info->flops(shapes.view(*member), shapes.facts(member->output())).value());
    if (member->input(1)) description.label += text("[{}]", join(shapes.sizes(member->input(1)), {}, "x"));
  }
  description.label += " -> " + join(shapes.sizes(instruction.node->output()), {}, "x");
  return description;
}

class RoutinePlanner {
 public:
  RoutinePlanner(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                 Forms& forms, Device& device)
      : instruction_(instruction),
        kernel_(instruction.kernel),
        node_(*instruction.node),
        forms_(forms),
        shapes_(forms.shapes_of(instruction, values, device)) {
    infer_results(instruction, shapes_, results_);
  }

  RoutinePlan plan() {
    if (!kernel_.plan) return as_reshape();
    const auto is_empty = [&](const Value* output) { return shapes_.count(output) == 0; };
    const bool has_work = !std::ranges::all_of(node_.outputs(), is_empty);
    if (const auto layouts =
            kernel_.locate && has_work ? kernel_.locate(shapes_) : std::vector<StridedLayout>();
        !layouts.empty())
      return as_views(layouts);
    RoutinePlan plan;
    for (Slot slot = 0; has_work && slot < std::ssize(instruction_.reads); ++slot) {
      const Value* operand = instruction_.parameters[slot];
      if (!shapes_.is_dense(operand) && !takes_strides(operand)) plan.refused.push_back(slot);
    }
    if (!plan.refused.empty()) return plan;
    if (has_work && instruction_.pitch > 0) offer_pitch();
    plan.thunk = make_thunk(instruction_, shapes_);
    plan.bytes += shapes_.table_bytes();
    for (const Value* output : node_.outputs())
      plan.forms.push_back(form_of(output, shapes_.is_dense(output) ? Sizes() : shapes_.strides(output)));
    if (has_work && kernel_.locate_operands) plan.pieces = pieces();
    if (shapes_.device().profile && plan.thunk) plan.description = describe(instruction_, shapes_);
    return plan;
  }

 private:
  int form_of(const Value* result, Sizes strides) {
    return forms_.shaped(shapes_.facts(result).dtype, shapes_.sizes(result), std::move(strides));
  }

  int64_t bytes_of(int64_t elements) const {
    return elements * static_cast<int64_t>(element_size(node_.output()->dtype));
  }

  bool takes_strides(const Value* value) const {
    return kernel_.takes_strides && kernel_.takes_strides(value, shapes_);
  }

  RoutinePlan as_reshape() {
    const Value* source = node_.input(0);
    const std::optional<Sizes> strides =
        shapes_.is_dense(source)
            ? Sizes()
            : reshaped_strides(shapes_.sizes(source), shapes_.strides(source), shapes_.sizes(node_.output()));
    if (!strides) return {.refused = {0}};
    return {.forms = {form_of(node_.output(), *strides)}, .view_offsets = {0}};
  }

  RoutinePlan as_views(const std::vector<StridedLayout>& layouts) {
    RoutinePlan plan;
    for (const auto& [strides, offset] : layouts) {
      const Value* result = node_.output(plan.forms.size());
      const bool is_empty = shapes_.count(result) == 0;
      plan.forms.push_back(
          form_of(result, is_empty ? Sizes() : canonical_strides(shapes_.sizes(result), strides)));
      plan.view_offsets.push_back(is_empty ? 0 : bytes_of(offset));
    }
    return plan;
  }

  void offer_pitch() {
    const Value* result = instruction_.members.back()->output();
    const Sizes sizes = shapes_.sizes(result);
    if (sizes.empty() || sizes.back() >= instruction_.pitch || shapes_.count(result) == sizes.back()) return;
    shapes_.set_strides(shapes_.slot(result), pitched_strides(sizes, instruction_.pitch));
    if (!takes_strides(result)) shapes_.set_strides(shapes_.slot(result), {});
  }

  std::vector<std::pair<Slot, int64_t>> pieces() const {
    std::vector<std::pair<Slot, int64_t>> fitting;
    const std::vector<int64_t> offsets = kernel_.locate_operands(shapes_);
    const Sizes strides = shapes_.strides(node_.output());
    for (Slot slot = 0; slot < std::ssize(offsets); ++slot) {
      const Value* piece = node_.input(slot);
      if (is_worth_placing(shapes_.count(piece), shapes_.count(node_.output())) &&
          shapes_.strides(piece) == canonical_strides(shapes_.sizes(piece), strides))
        fitting.emplace_back(slot, bytes_of(offsets[slot]));
    }
    return fitting;
  }

  const KernelSequence::Instruction& instruction_;
  const Kernel& kernel_;
  const Node& node_;
  Forms& forms_;
  Shapes shapes_;
  std::deque<Facts> results_;
};

}  // namespace

RoutinePlan plan_routine(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                         Forms& forms, Device& device) {
  return RoutinePlanner(instruction, values, forms, device).plan();
}

RoutinePlan plan_dense_copy(ValueId id, Forms& forms, Device& device) {
  const DType dtype = forms.facts(id).dtype;
  const Sizes sizes = forms.sizes(id);
  RoutinePlan plan{.thunk = plan_copy(0, 1, sizes, {forms.strides(id)}, dtype),
                   .forms = {forms.shaped(dtype, sizes)}};
  if (device.profile) plan.description.label = "Copy -> " + join(sizes, {}, "x");
  return plan;
}

void infer_results(const KernelSequence::Instruction& instruction, Shapes& shapes,
                   std::deque<Facts>& results) {
  for (const Node* member : instruction.members) {
    size_t index = 0;
    for (Facts& result : infer_outputs(shapes.view(*member))) {
      blaming(*member, [&] {
        const auto sizes = result.sizes();
        if (!sizes) fail("its result would be too large, or its operands are not of the shape that it needs");
        element_count(*sizes);
      });
      shapes.set(member->output(index++), results.emplace_back(std::move(result)));
    }
  }
}

Thunk make_thunk(const KernelSequence::Instruction& instruction, const Shapes& shapes) {
  const auto is_empty = [&](const Value* output) { return shapes.count(output) == 0; };
  if (!instruction.kernel.plan || std::ranges::all_of(instruction.node->outputs(), is_empty)) return {};
  return blaming(*instruction.node, [&] { return instruction.kernel.plan(shapes); });
}

}  // namespace skewline::cpu
