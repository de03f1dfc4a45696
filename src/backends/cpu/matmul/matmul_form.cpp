#include "backends/cpu/matmul/matmul_form.h"

#include "backends/cpu/kernels/kernel.h"
#include "ops/fused.h"

namespace skewline::cpu {

MatMulForm::MatMulForm(Node& node) : MatMulForm(members_of(node), node.is(kFused)) {}

std::vector<MatMulForm> MatMulForm::all_of(Node& node) {
  if (fused_kind(node) != kSiblingsKind) return {MatMulForm(node)};
  const std::vector<Node*> members = members_of(node);
  std::vector<MatMulForm> forms;
  // Each sibling's members stand together, and end with its result.
  for (auto first = members.begin(); const Value* result : fused_body(node)->outputs()) {
    const auto end = std::ranges::find(members, result->producer()) + 1;
    forms.push_back({{first, end}, true});
    first = end;
  }
  return forms;
}

MatMulForm::MatMulForm(std::span<Node* const> members, bool is_fused)
    : result(members.back()->output()), is_fused_(is_fused) {
  for (const Node* member : members) {
    if (member->is("MatMul"))
      (first ? second : first) = member;
    else if (member->is("Softmax"))
      softmax = member;
    else if (softmax && (member->is("IsNaN") || member->is("Where")))
      has_guard = true;
    else if (!member->is("Transpose"))
      epilogue.push_back(member);
    else if (member->input(0)->producer())
      transpose = member;
  }
}

MatMulForm::Factor MatMulForm::factor(const Node& product, size_t slot) const {
  const Node* through = is_fused_ ? product.input(slot)->producer("Transpose") : nullptr;
  return {through ? through->input(0) : product.input(slot), through};
}

bool MatMulForm::has_packed_weights() const {
  const Value* weights = factor(*first, 1).source;
  return weights->is_constant() && weights->rank() == 2 && !factor(*first, 0).transpose && !softmax &&
         !transpose;
}

}  // namespace skewline::cpu
