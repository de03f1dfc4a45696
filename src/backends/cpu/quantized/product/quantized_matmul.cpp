#include "backends/cpu/quantized/product/integer_product.h"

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
    // With few batches all threads work on each, and with many each has batches of its own.
    const bool shares_batches = batches > 1 && batches >= frame.pool().size();
    const size_t packed_bytes =
        weights == kNoSlot ? 0 : matrix.byte_size() * (shares_batches ? frame.pool().size() : 1);
    const size_t copied_bytes = depth % 4 == 0 ? 0 : batches * rows * depth + kRowSlack;
    auto* scratch = frame.device().shared_scratch<std::byte>(packed_bytes + copied_bytes);
    const std::byte* source = frame.bytes(data);
    if (copied_bytes > 0) {
      std::copy_n(source, copied_bytes - kRowSlack, scratch + packed_bytes);
      source = scratch + packed_bytes;
    }
    const auto multiply_batch = [&](int64_t batch, std::optional<int> worker) {
      const std::byte* packed = nullptr;
      if (weights == kNoSlot) {
        packed = frame.weights()[0].as<std::byte>() + batch * matrix.byte_size();
      } else {
        std::byte* room = scratch + worker.value_or(0) * matrix.byte_size();
        matrix.pack(frame.bytes(weights) + batch * depth * epilogue.columns, epilogue.weight_type, room,
                    worker ? nullptr : &frame.pool());
        packed = room;
      }
      multiply_dense(reinterpret_cast<const uint8_t*>(source) + batch * rows * depth, batch * rows, rows,
                     matrix, packed, epilogue, {frame.device(), worker});
    };
    if (shares_batches) return frame.pool().run(batches, multiply_batch);
    for (int64_t batch = 0; batch < batches; ++batch) multiply_batch(batch, std::nullopt);
  }
};

}  // namespace

Kernel load_quantized_matmul(const ProductForm& form, KernelWeights& weights) {
  const IntegerMicrokernel& kernel = integer_microkernel();
  if (const Tensor& source = form.weights()->tensor) {
    IntegerMatrix(matmul_order(*form.product, source.shape()), kernel)
        .add_to(weights, source, form.weight_zeros(), volume(source.shape(), 0, source.shape().size() - 2));
  }
  const auto plan = [form, &kernel](const Shapes& shapes) -> Thunk {
    const Sizes sizes = shapes.sizes(form.weights());
    const MatrixOrder order = matmul_order(*form.product, sizes);
    const int64_t batches = volume(sizes, 0, sizes.size() - 2);
    return QuantizedMatMul{IntegerMatrix(order, kernel),
                           EpiloguePlan(form, shapes),
                           shapes.slot(form.data()),
                           form.weights()->is_constant() ? kNoSlot : shapes.slot(form.weights()),
                           batches,
                           shapes.count(form.result) / order.columns / batches};
  };
  return {plan, form.overwritten()};
}

}  // namespace skewline::cpu
