#include "ops/op_info.h"

#include "base/fail.h"
#include "ir/elements.h"
#include "ops/families/families.h"
#include "ops/gradients/training_ops.h"
#include "ops/operator_table.h"
#include "ops/shapes/einsum.h"
#include "ops/shapes/fourier.h"
#include "ops/shapes/resize.h"

namespace skewline {

std::vector<OpInfo> quantized_ops();
std::vector<OpInfo> sampling_ops();

namespace {

/// Whether the operator draws random numbers, at least in some mode.
bool takes_seed(const Operator& op) {
  if (!op.domain.empty()) return false;
  if (op.type == "Dropout") return op.version >= 12;
  return op.type.starts_with("Random") || op.type == "Multinomial" || op.type == "Bernoulli";
}

}  // namespace

const Facts& OpView::operator[](size_t slot) const {
  if (!has(slot)) fail("input {} is missing", slot);
  return *inputs_[slot];
}

std::optional<Ints> OpView::integers(std::string_view attribute, size_t slot, Ints absent) const {
  if (has(slot)) return inputs_[slot]->integers();
  return node.attributes.integers(attribute, std::move(absent));
}

std::optional<std::vector<Dim>> OpView::dims(std::string_view attribute, size_t slot) const {
  if (const auto* listed = node.attributes.find<Ints>(attribute)) return shape_from(*listed);
  const Facts& list = (*this)[slot];
  if (list.elements) return list.elements;
  if (const auto values = list.integers()) return shape_from(*values);
  const bool has_length =
      list.rank() == 1 && list.dim(0).is_constant() && list.dim(0).value() <= Facts::kMaxElements;
  if (has_length) return std::vector<Dim>(list.dim(0).value(), Dim::unknown());
  return std::nullopt;
}

const OpInfo* find_op(const Operator& op) {
  static const auto kTable = [] {
    OperatorTable<OpInfo> table;
    for (const auto family :
         {training_ops, elementwise_ops, view_ops, movement_ops, generator_ops, matrix_ops, window_ops,
          reduction_ops, control_ops, fused_ops, microsoft_ops, microsoft_attention_ops, resize_ops,
          einsum_ops, fourier_ops, quantized_ops, recurrent_ops, random_ops, sampling_ops}) {
      for (const OpInfo& info : family()) table.add(info.domain, info.type, info);
    }
    return table;
  }();
  return kTable.find(op);
}

bool has_trait(const Operator& op, Trait trait) {
  const OpInfo* info = find_op(op);
  return info && info->trait == trait;
}

bool is_shape_operand(const Operator& op, size_t slot) {
  const OpInfo* info = find_op(op);
  return info && slot < 32 && ((info->shape_operands >> slot) & 1) != 0;
}

bool draws_from_a_seed(const Operator& op) { return takes_seed(op) && op.attributes.find("seed"); }

void seed_if_unseeded(Operator& op, uint64_t bits) {
  if (!takes_seed(op) || op.attributes.find("seed")) return;
  const auto seed = static_cast<int64_t>(bits % (1 << 24));  // exact in a float
  if (op.type == "Dropout")
    op.attributes.set("seed", seed);
  else
    op.attributes.set("seed", static_cast<float>(seed));
}

bool is_deterministic(const Node& node) {
  if (node.opaque) return false;
  if (node.is("Dropout")) return !node.input(2) || single_number(node.input(2)->tensor) == 0.0;
  if (takes_seed(node)) return false;
  return std::ranges::all_of(node.subgraphs(), [](const Subgraph& inner) {
    return std::ranges::all_of(inner.graph->nodes(), [](const Node* n) { return is_deterministic(*n); });
  });
}

}  // namespace skewline
