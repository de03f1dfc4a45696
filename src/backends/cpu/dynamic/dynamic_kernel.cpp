#include "backends/cpu/dynamic/dynamic_kernel.h"

#include "ir/dtype.h"
#include "ops/operator_table.h"

namespace skewline::cpu {

// The families, each in the file of its name.
std::vector<DynamicKernel> filter_kernels();
std::vector<DynamicKernel> suppression_kernels();

std::vector<DynamicKernel> all_dynamic_kernels() {
  std::vector<DynamicKernel> kernels;
  for (const auto family : {filter_kernels, suppression_kernels})
    std::ranges::copy(family(), std::back_inserter(kernels));
  return kernels;
}

const DynamicKernel* find_dynamic_kernel(const Node& node) {
  static const auto kTable = [] {
    OperatorTable<DynamicKernel> table;
    for (const DynamicKernel& kernel : all_dynamic_kernels()) table.add("", kernel.type, kernel);
    return table;
  }();
  const DynamicKernel* kernel = kTable.find(node);
  const auto is_typed = [](const Value* value) { return is_byte_sized(value->dtype); };
  return kernel && std::ranges::all_of(node.operands(), is_typed) && kernel->accepts(node) ? kernel : nullptr;
}

}  // namespace skewline::cpu
