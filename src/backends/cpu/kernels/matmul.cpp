#include "backends/cpu/matmul/batched_matmul.h"
#include "backends/cpu/matmul/computed_matmul.h"
#include "backends/cpu/matmul/half_weights.h"
#include "backends/cpu/matmul/packed_matrix.h"
#include "backends/cpu/movement/strided_copy.h"
#include "backends/cpu/vector/unpacked_gemm.h"
#include "ir/dtype.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// For the types other than float32, which have no fusions.
Thunk plan_unpacked_matmul(const Node& node, const Shapes& shapes) {
  constexpr int64_t kBlockRows = 64;
  Sizes left = shapes.sizes(node.input(0));
  Sizes right = shapes.sizes(node.input(1));
  Sizes batches = shapes.sizes(node.output());
  batches.resize(std::max<size_t>({left.size(), right.size(), 2}) - 2);
  if (left.size() == 1) left.insert(left.begin(), 1);
  if (right.size() == 1) right.push_back(1);
  return [=, dtype = node.output()->dtype, rows = left[left.size() - 2], columns = right.back(),
          depth = left.back(), left_strides = broadcast_strides(left, batches.size() + 2),
          right_strides = broadcast_strides(right, batches.size() + 2), a = shapes.slot(node.input(0)),
          b = shapes.slot(node.input(1)), result = shapes.slot(node.output())](const Frame& frame) {
    const auto width = static_cast<int64_t>(element_size(dtype));
    const int64_t blocks = divide_up(rows, kBlockRows);
    frame.pool().run(element_count(batches) * blocks, [&](int64_t task, int) {
      const int64_t row = task % blocks * kBlockRows;
      int64_t left_offset = row * depth;
      int64_t right_offset = 0;
      for (int64_t axis = std::ssize(batches), rest = task / blocks; axis-- > 0; rest /= batches[axis]) {
        left_offset += rest % batches[axis] * left_strides[axis];
        right_offset += rest % batches[axis] * right_strides[axis];
      }
      unpacked_gemm({dtype, frame.read<std::byte>(a) + left_offset * width,
                     frame.read<std::byte>(b) + right_offset * width,
                     frame.write(result) + (task / blocks * rows + row) * columns * width,
                     std::min(kBlockRows, rows - row), columns, depth});
    });
  };
}

Thunk plan_packed_products(const std::vector<MatMulForm>& forms, const Shapes& shapes) {
  const Value* left = forms.front().first->input(0);
  std::vector<PackedProduct> products;
  for (const MatMulForm& form : forms)
    products.emplace_back(Epilogue(form.epilogue, form.first->output(), nullptr, shapes),
                          shapes.slot(form.result));
  const Sizes sizes = shapes.sizes(left);
  return [products = std::move(products), rows = shapes.slot(left), pitch = shapes.pitch(left).value(),
          count = volume(sizes, 0, sizes.size() - 1)](const Frame& frame) {
    PackedMatrix::multiply_all(frame, {frame.read<float>(rows), pitch}, count, products);
  };
}

Kernel load_packed_products(Node& node, KernelWeights& weights) {
  const std::vector<MatMulForm> forms = MatMulForm::all_of(node);
  for (const MatMulForm& form : forms) {
    const MatMulForm::Factor right = form.factor(*form.first, 1);
    const bool is_transposed = right.transpose && permutation_of(OpView(*right.transpose)) == Ints{1, 0};
    (is_transposed ? pack_filters : pack_matrix)(weights, right.source->tensor, kept_type(*form.first));
  }
  Kernel kernel{[forms](const Shapes& shapes) { return plan_packed_products(forms, shapes); }};
  const Value* rows = forms.front().first->input(0);
  if (forms.size() == 1)
    kernel.takes_strides = takes_pitches(*forms.front().first, forms.front().result);
  else if (rows->uses().size() == forms.size())
    kernel.takes_strides = [rows](const Value* value, const Shapes& shapes) {
      return value == rows && shapes.pitch(value);
    };
  return kernel;
}

Kernel load_matmul(Node& node, KernelWeights& weights) {
  if (!is_float32(node.output())) return load_nothing<plan_unpacked_matmul>(node, weights);
  const MatMulForm form(node);
  if (form.has_packed_weights()) return load_packed_products(node, weights);
  return has_computed_matrix(form) ? load_computed_matmul(node, form) : load_batched_matmul(form);
}

bool has_wide_type(const Node& node) { return bit_width(node.input(0)->dtype) >= 32; }

}  // namespace

std::vector<KernelInfo> matmul_kernels() {
  return {{{"MatMul", kMatMulKind}, has_wide_type, load_matmul},
          {{kSiblingsKind}, accepts_any, load_packed_products}};
}

}  // namespace skewline::cpu
