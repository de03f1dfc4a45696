#include "backends/cpu/dynamic/dynamic_kernel.h"

#include "ir/dtype.h"
#include "ops/op_info.h"
#include "ops/operator_table.h"

namespace skewline::cpu {

// The families, each in the file of its name.
std::vector<DynamicKernel> filter_kernels();
std::vector<DynamicKernel> suppression_kernels();
std::vector<DynamicKernel> growing_attention_kernels();

TensorOperands::TensorOperands(const Node& node, std::span<const Tensor> inputs)
    : node_(node), facts_(inputs.size()), given_(inputs.size()) {
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    const Tensor& input = inputs[slot];
    if (!input) continue;
    facts_[slot] =
        is_shape_operand(node, slot) ? Facts::of(input) : Facts{{input.dtype(), shape_from(input.shape())}};
    given_[slot] = &facts_[slot];
  }
}

std::vector<Facts> infer_from_tensors(const Node& node, std::span<const Tensor> inputs) {
  std::vector<Facts> results(node.output_count());
  find_op(node)->infer(TensorOperands(node, inputs).view(), results);
  return results;
}

std::vector<DynamicKernel> all_dynamic_kernels() {
  std::vector<DynamicKernel> kernels;
  for (const auto family : {filter_kernels, suppression_kernels, growing_attention_kernels})
    std::ranges::copy(family(), std::back_inserter(kernels));
  return kernels;
}

const DynamicKernel* find_dynamic_kernel(const Node& node) {
  static const auto kTable = [] {
    OperatorTable<DynamicKernel> table;
    for (const DynamicKernel& kernel : all_dynamic_kernels()) table.add(kernel.domain, kernel.type, kernel);
    return table;
  }();
  const DynamicKernel* kernel = kTable.find(node);
  const auto is_typed = [](const Value* value) { return is_byte_sized(value->dtype); };
  return kernel && std::ranges::all_of(node.operands(), is_typed) && kernel->accepts(node) ? kernel : nullptr;
}

}  // namespace skewline::cpu
