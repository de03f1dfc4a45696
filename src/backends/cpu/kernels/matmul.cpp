#include "backends/cpu/matmul/batched_matmul.h"
#include "backends/cpu/matmul/computed_matmul.h"
#include "backends/cpu/matmul/packed_weights.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

Kernel load_matmul(Node& node, ThreadPool& pool) {
  const MatMulForm form(node);
  if (!form.has_packed_weights() && has_computed_matrix(form)) return load_computed_matmul(node, form);
  if (!form.has_packed_weights())
    return {[form](const Shapes& shapes) { return plan_batched_matmul(form, shapes); }};

  const MatMulForm::Factor right = form.factor(*form.first, 1);
  const bool is_transposed = right.transpose && permutation_of(OpView(*right.transpose)) == Ints{1, 0};
  const Sizes& sizes = right.source->tensor.shape();
  const auto weights = PackedWeights::of(right.source->tensor, sizes[is_transposed ? 1 : 0],
                                         sizes[is_transposed ? 0 : 1], is_transposed, pool);
  const auto plan = [&node, form, columns = weights->columns()](const Shapes& shapes) -> Step {
    const Slot rows = shapes.slot(form.first->input(0));
    const Slot result = shapes.slot(node.output());
    const int64_t count = shapes.count(node.output()) / columns;
    return
        [=, epilogue = Epilogue(form.epilogue, form.first->output(), nullptr, shapes)](const Frame& frame) {
          frame.weights<PackedWeights>().multiply(frame, frame.read<float>(rows), count, epilogue,
                                                  frame.write<float>(result));
        };
  };
  return {plan, weights};
}

}  // namespace

std::vector<KernelInfo> matmul_kernels() {
  return {{{"MatMul", kMatMulKind}, has_only_float32, load_matmul}};
}

}  // namespace skewline::cpu
