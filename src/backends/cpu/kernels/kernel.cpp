#include "backends/cpu/kernels/kernel.h"

#include "backends/cpu/dynamic/dynamic_kernel.h"
#include "ir/dtype.h"
#include "ops/families/recode.h"
#include "ops/fused.h"
#include "ops/operator_table.h"

namespace skewline::cpu {

// The families, each in the file of its name.
std::vector<KernelInfo> elementwise_kernels();
std::vector<KernelInfo> picking_kernels();
std::vector<KernelInfo> concat_kernels();
std::vector<KernelInfo> padding_kernels();
std::vector<KernelInfo> gather_kernels();
std::vector<KernelInfo> generator_kernels();
std::vector<KernelInfo> accumulation_kernels();
std::vector<KernelInfo> reduction_kernels();
std::vector<KernelInfo> normalization_kernels();
std::vector<KernelInfo> moment_kernels();
std::vector<KernelInfo> matmul_kernels();
std::vector<KernelInfo> conv_kernels();
std::vector<KernelInfo> gradient_kernels();
std::vector<KernelInfo> quantized_kernels();
std::vector<KernelInfo> block_kernels();
std::vector<KernelInfo> decoding_kernels();
std::vector<KernelInfo> pool_kernels();
std::vector<KernelInfo> planar_pool_kernels();
std::vector<KernelInfo> row_kernels();
std::vector<KernelInfo> resize_kernels();
std::vector<KernelInfo> selection_kernels();
std::vector<KernelInfo> fourier_kernels();
std::vector<KernelInfo> scatter_kernels();
std::vector<KernelInfo> grid_sample_kernels();
std::vector<KernelInfo> roi_align_kernels();
std::vector<KernelInfo> deformed_window_kernels();
std::vector<KernelInfo> overlap_add_kernels();
std::vector<KernelInfo> determinant_kernels();
std::vector<KernelInfo> recode_kernels();
std::vector<KernelInfo> random_kernels();
std::vector<KernelInfo> recurrent_kernels();

OpView Shapes::view(const Node& node) const {
  std::vector<const Facts*> inputs;
  inputs.reserve(node.inputs().size());
  for (const Value* input : node.inputs()) inputs.push_back(input ? &facts(input) : nullptr);
  return {node, std::move(inputs)};
}

void Shapes::set_strides(Slot slot, Sizes strides) {
  strides_.resize(facts_.size());
  strides_[slot] = std::move(strides);
}

std::vector<KernelInfo> all_kernels() {
  std::vector<KernelInfo> kernels;
  for (const auto family :
       {elementwise_kernels,     quantized_kernels,    block_kernels,       decoding_kernels,
        picking_kernels,         concat_kernels,       padding_kernels,     gather_kernels,
        generator_kernels,       accumulation_kernels, reduction_kernels,   normalization_kernels,
        matmul_kernels,          conv_kernels,         gradient_kernels,    pool_kernels,
        planar_pool_kernels,     row_kernels,          resize_kernels,      selection_kernels,
        fourier_kernels,         scatter_kernels,      grid_sample_kernels, roi_align_kernels,
        deformed_window_kernels, overlap_add_kernels,  determinant_kernels, recode_kernels,
        random_kernels,          recurrent_kernels,    moment_kernels}) {
    std::ranges::move(family(), std::back_inserter(kernels));
  }
  return kernels;
}

const KernelInfo* find_kernel(const Node& node) {
  static const auto kTable = [] {
    OperatorTable<KernelInfo> table;
    for (const KernelInfo& info : all_kernels()) {
      for (const std::string_view name : info.names) table.add(info.domain, name, info);
    }
    return table;
  }();
  if (node.is(kFused)) return kTable.find("", fused_kind(node));
  const KernelInfo* info = kTable.find(node);
  // Only conversions read elements that are narrower than a byte.
  const bool is_typed =
      node.is("QuantizeLinear") || node.is("DequantizeLinear") || node.is(kRecode) ||
      node.type == "GatherBlockQuantized" ||
      std::ranges::all_of(node.operands(), [](const Value* value) { return is_byte_sized(value->dtype); });
  return info && is_typed && info->accepts(node) ? info : nullptr;
}

bool is_runnable(const Node& node) {
  return has_trait(node, Trait::View) ? std::ranges::all_of(node.operands(), &Value::is_tensor)
                                      : find_kernel(node) != nullptr || find_dynamic_kernel(node) != nullptr;
}

decltype(Kernel::takes_strides) takes_pitches(const Node& product, const Value* result) {
  // Whatever else reads the rows, such as a residual, needs them dense.
  const Node* owner = product.graph().owner();
  const Value* rows = product.input(0);
  const bool is_read_once =
      owner && owner->is(kFused) ? rows->uses().size() == 1 : std::ranges::count(product.inputs(), rows) == 1;
  return [=](const Value* value, const Shapes& shapes) {
    return value == result || (value == rows && is_read_once && shapes.pitch(value));
  };
}

int64_t volume(const Sizes& sizes, size_t begin, size_t end) {
  int64_t count = 1;
  for (size_t axis = begin; axis < std::min(end, sizes.size()); ++axis) count *= sizes[axis];
  return count;
}

}  // namespace skewline::cpu
