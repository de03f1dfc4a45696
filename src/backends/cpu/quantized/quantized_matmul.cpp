#include "backends/cpu/quantized/integer_product.h"

namespace skewline::cpu {
namespace {

MatrixOrder matmul_order(const Node& product, const Sizes& weights) {
  const bool is_transposed = product.attributes.integer("transposed", 0) != 0;
  const int64_t first = weights[weights.size() - 2];
  return {.columns = is_transposed ? first : weights.back(),
          .channels = is_transposed ? weights.back() : first,
          .has_columns_last = !is_transposed};
}

/// The weights are one matrix, or one for each matrix of the data.
struct QuantizedMatMul {
  IntegerMatrix matrix;
  EpiloguePlan plan;
  Slot data;
  /// kNoSlot if they are packed already.
  Slot weights;
  int64_t batches;
  /// Of each batch.
  int64_t rows;

  void operator()(const Frame& frame) const {
    const IntegerEpilogue epilogue = plan.bind(frame);
    const int64_t depth = matrix.order().depth();
    const size_t packed_bytes = weights != kNoSlot && batches == 1 ? matrix.byte_size() : 0;
    const size_t copied_bytes = depth % 4 == 0 ? 0 : batches * rows * depth + kRowSlack;
    auto* scratch = frame.device().shared_scratch<std::byte>(packed_bytes + copied_bytes);
    const std::byte* source = frame.bytes(data);
    if (copied_bytes > 0) {
      std::copy_n(source, copied_bytes - kRowSlack, scratch + packed_bytes);
      source = scratch + packed_bytes;
    }
    const auto* codes = reinterpret_cast<const uint8_t*>(source);
    if (batches == 1) {
      if (weights != kNoSlot) matrix.pack(frame.bytes(weights), epilogue.weight_type, scratch, &frame.pool());
      const std::byte* packed = weights == kNoSlot ? frame.weights()[0].as<std::byte>() : scratch;
      return multiply_dense(codes, 0, rows, matrix, packed, epilogue, &frame.pool());
    }
    const std::byte* matrices = frame.bytes(weights);
    frame.pool().run(batches, [&](int64_t batch, int worker) {
      auto* packed = frame.device().scratch<std::byte>(worker, matrix.byte_size());
      matrix.pack(matrices + batch * depth * epilogue.columns, epilogue.weight_type, packed, nullptr);
      multiply_dense(codes + batch * rows * depth, batch * rows, rows, matrix, packed, epilogue, nullptr);
    });
  }
};

}  // namespace

Kernel load_quantized_matmul(const ProductForm& form, KernelWeights& weights) {
  const IntegerMicrokernel& kernel = integer_microkernel();
  const bool is_packed = form.weights()->is_constant() && form.weights()->rank() == 2;
  if (const Tensor& source = form.weights()->tensor; is_packed)
    IntegerMatrix(matmul_order(*form.product, source.shape()), kernel).add_to(weights, source);
  const auto plan = [form, is_packed, &kernel](const Shapes& shapes) -> Thunk {
    const Sizes sizes = shapes.sizes(form.weights());
    const MatrixOrder order = matmul_order(*form.product, sizes);
    const int64_t batches = volume(sizes, 0, sizes.size() - 2);
    return QuantizedMatMul{IntegerMatrix(order, kernel),
                           EpiloguePlan(form, shapes),
                           shapes.slot(form.data()),
                           is_packed ? kNoSlot : shapes.slot(form.weights()),
                           batches,
                           shapes.count(form.result) / order.columns / batches};
  };
  return {plan, form.addend};
}

}  // namespace skewline::cpu
