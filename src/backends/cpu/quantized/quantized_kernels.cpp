#include "backends/cpu/quantized/product/integer_product.h"
#include "backends/cpu/quantized/quantized_pools.h"
#include "backends/cpu/quantized/quantizers.h"
#include "ops/operator_table.h"
#include "ops/quantized.h"

namespace skewline::cpu {
namespace {

/// The rules make an internal operator only in the forms that its kernel takes.
bool always(const Node&) { return true; }

Kernel load_product(Node& node, KernelWeights& weights) {
  const ProductForm form(node);
  return form.product->is(kQuantizedConv) ? load_quantized_conv(form, weights)
                                          : load_quantized_matmul(form, weights);
}

Thunk plan_dynamic_quantizer(const Node& node, const Shapes& shapes) {
  return [count = shapes.count(node.input(0)), source = shapes.slot(node.input(0)),
          codes = shapes.slot(node.output(0)), scale = shapes.slot(node.output(1)),
          zero = shapes.slot(node.output(2))](const Frame& frame) {
    const Grid grid =
        quantize_dynamically(frame.read<float>(source), count, frame.write<uint8_t>(codes), &frame.pool());
    *frame.write<float>(scale) = grid.scale;
    *frame.write<uint8_t>(zero) = static_cast<uint8_t>(grid.range.zero);
  };
}

Thunk plan_add(const Node& node, const Shapes& shapes) {
  return [count = shapes.count(node.output()), sum = code_sum(node.attributes, 0),
          first = shapes.slot(node.input(0)), second = shapes.slot(node.input(1)),
          result = shapes.slot(node.output())](const Frame& frame) {
    const auto* left = frame.read<uint8_t>(first);
    const auto* right = frame.read<uint8_t>(second);
    frame.pool().run_ranges(count, kParallelElements, [&](int64_t begin, int64_t end, int) {
      add_codes(left + begin, right + begin, end - begin, sum, frame.write<uint8_t>(result) + begin);
    });
  };
}

}  // namespace

std::vector<KernelInfo> quantized_kernels() {
  return {{{kQuantizedMatMul, kQuantizedConv, kQuantizedProductKind}, always, load_product},
          {{"QuantizeLinear", "DequantizeLinear"}, is_plain_quantizer, load_nothing<plan_plain_quantizer>},
          {{"DynamicQuantizeLinear"}, has_only_float32, load_nothing<plan_dynamic_quantizer>},
          {{"DynamicQuantizeLSTM"}, is_quantized_lstm, load_quantized_lstm, false, kMicrosoftDomain},
          {{kQuantizedAdd}, always, load_nothing<plan_add>, true},
          {{kQuantizedMaxPool, kQuantizedAveragePool}, always, load_nothing<plan_quantized_pool>},
          {{kQuantizedMean}, always, load_nothing<plan_quantized_mean>}};
}

}  // namespace skewline::cpu
