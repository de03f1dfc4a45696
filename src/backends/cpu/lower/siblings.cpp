#include "backends/cpu/lower/siblings.h"

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/matmul/matmul_form.h"
#include "ops/fused.h"
#include "rewrite/fuser.h"

namespace skewline::cpu {
namespace {

/// Its weights, if the node is a product of `rows` that waits for nothing else.
const Tensor* weights_of_product(Node& node, const Value* rows) {
  const bool is_fused = fused_kind(node) == kMatMulKind;
  if ((!is_fused && !node.is("MatMul")) || node.output_count() != 1 || !is_float32(node.output()) ||
      node.has_constraints() || node.input(0) != rows || (is_fused && node.inputs().size() > 1))
    return nullptr;
  const MatMulForm form(node);
  const Value* left = form.first->input(0);
  if (!form.has_packed_weights() || left->is_constant()) return nullptr;
  return &form.factor(*form.first, 1).source->tensor;
}

Replacement join_siblings(Node& root, Builder& b) {
  // Larger kernels would gain nothing, and leave stages and memory budgets fewer places to cut.
  constexpr int64_t kMostWeights = int64_t{2} << 20;
  constexpr size_t kMostSiblings = 4;
  // Searching the readers of a value that many read would be quadratic.
  constexpr size_t kMostReaders = 16;
  const Value* rows = root.input(0);
  if (!rows || rows->uses().size() > kMostReaders || !weights_of_product(root, rows)) return {};
  std::vector<Node*> siblings;
  int64_t weights = 0;
  int64_t columns = 0;
  for (const Use& use : rows->uses()) {
    const Tensor* matrix = weights_of_product(*use.node, rows);
    if (!matrix || !use.node->is_used() || !b.may_absorb(*use.node)) continue;
    const Value& result = *use.node->output();
    if (matrix->size() == 0 || result.rank() < 1 || !result.dim(-1).is_constant()) return {};
    columns += result.dim(-1).value();
    siblings.push_back(use.node);
    weights += matrix->size();
  }
  // All results are alive at once, so they may be no wider than queries, keys and values, which are anyway.
  if (siblings.size() < 2 || columns > 3 * (weights / columns) || siblings.size() > kMostSiblings ||
      weights > kMostWeights || std::ranges::count(siblings, &root) == 0)
    return {};
  std::ranges::stable_sort(siblings, {}, &Node::position);
  return fuse_siblings(siblings, std::string(kSiblingsKind), b);
}

}  // namespace

Rule sibling_products_rule() {
  return Rule("fuse-siblings", "Products of one value run as one")
      .on({"MatMul", kFused})
      .replace(Rule::OnNode(join_siblings));
}

}  // namespace skewline::cpu
