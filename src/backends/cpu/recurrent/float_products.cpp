#include "backends/cpu/recurrent/recurrence.h"
#include "backends/cpu/vector/gemm.h"
#include "base/text.h"

// LSTM, GRU and RNN on float32 weights.
namespace skewline::cpu {
namespace {

using Matrix = RecurrentProduct::Matrix;

/// Some rows of one direction's weights, which are the columns of a product.
struct Factor {
  int64_t depth;
  int64_t columns;
  /// Both count floats: in the weights, and in their panels.
  int64_t offset;
  int64_t packed_offset;

  int64_t packed_size() const { return depth * round_up(columns, panel_width()); }

  void pack(const std::byte* weights, float* panels) const {
    if (depth > 0) pack_panels({weights + offset * sizeof(float), depth, columns, 1, depth}, panels);
  }

  void multiply(const float* rows, int64_t count, const float* panels, float* result,
                ThreadPool& pool) const {
    constexpr int64_t kBlockRows = 96;
    // One row is as slow as the cache that holds the weights, so a few count as many.
    constexpr int64_t kLeastRows = 4;
    constexpr int64_t kLeastProducts = 1 << 17;
    if (depth == 0) return void(std::fill_n(result, count * columns, 0));
    const int64_t width = panel_width();
    const int64_t all_panels = divide_up(columns, width);
    const int64_t row_blocks = divide_up(count, kBlockRows);
    const int64_t worthwhile = std::clamp(count, kLeastRows, kBlockRows) * depth * columns / kLeastProducts;
    // Each thread meets the same columns on every step, and keeps them in its cache.
    const int64_t column_blocks =
        std::clamp<int64_t>(worthwhile, 1, std::min<int64_t>(pool.size(), all_panels));
    pool.run(row_blocks * column_blocks, [&](int64_t task, int) {
      const auto column_at = [&](int64_t block) {
        return std::min(columns, all_panels * block / column_blocks * width);
      };
      const int64_t row = task % row_blocks * kBlockRows;
      const int64_t column = column_at(task / row_blocks);
      gemm({.a = rows + row * depth,
            .a_stride = depth,
            .panels = panels + column * depth,
            .c = result + row * columns + column,
            .c_stride = columns,
            .rows = std::min(kBlockRows, count - row),
            .columns = column_at(task / row_blocks + 1) - column,
            .depth = depth});
    });
  }
};

/// W or R, of [directions, columns, depth], as factors. Each direction is cut before the column `cut`.
struct Factors {
  Factors(const Sizes& sizes, int64_t cut) {
    for (int64_t direction = 0; direction < sizes[0]; ++direction) {
      for (const auto& [first, end] : {std::pair<int64_t, int64_t>{0, cut}, {cut, sizes[1]}}) {
        parts.push_back({sizes[2], end - first, (direction * sizes[1] + first) * sizes[2], packed_size});
        packed_size += parts.back().packed_size();
      }
    }
  }

  const Factor& of(const RecurrentProduct& product) const {
    return parts[2 * product.direction + (product.matrix == Matrix::Candidate ? 1 : 0)];
  }

  std::vector<Factor> parts;
  int64_t packed_size = 0;
};

/// The input with W is 1, and that with R is 2.
Factors factors_of(size_t slot, const Sizes& sizes, const RecurrentLayer& layer) {
  return {sizes, slot == 1 ? sizes[1] : sizes[1] / layer.gates() * layer.state_gates()};
}

/// A weight of the wrong shape is refused when the layer is planned.
bool is_packed(const Value* weight, const RecurrentLayer& layer) {
  return weight->is_constant() && weight->rank() == 3 && weight->tensor.size() > 0 &&
         weight->tensor.shape()[0] == layer.directions();
}

void add_packed(KernelWeights& weights, const Tensor& weight, const Factors& factors) {
  const WeightLayout layout{
      {"f32 gate panels"},
      {factors.parts[0].depth, factors.parts[0].columns, panel_width(), weight.shape()[0]},
      factors.packed_size * sizeof(float)};
  weights.add(weight, layout, [&](const Tensor& elements, std::byte* panels) {
    weights.pool().run(std::ssize(factors.parts), [&](int64_t part, int) {
      const Factor& factor = factors.parts[part];
      factor.pack(elements.bytes().data(), reinterpret_cast<float*>(panels) + factor.packed_offset);
    });
  });
}

/// Weights that come with the request are packed into scratch memory, once for all steps.
struct Operand {
  Factors factors;
  Slot slot;
  std::optional<size_t> packed_position;
  int64_t scratch_offset;

  void multiply(const Frame& frame, const RecurrentProduct& product) const {
    const Factor& factor = factors.of(product);
    const float* panels = nullptr;
    if (packed_position) {
      panels = frame.weights()[*packed_position].as<float>() + factor.packed_offset;
    } else {
      float* scratch = reinterpret_cast<float*>(product.scratch) + scratch_offset + factor.packed_offset;
      if (product.is_first) factor.pack(frame.bytes(slot), scratch);
      panels = scratch;
    }
    factor.multiply(product.rows, product.count, panels, product.result, frame.pool());
  }
};

Thunk plan_layer(const Node& node, const RecurrentLayer& layer, const Shapes& shapes) {
  const int64_t hidden = shapes.sizes(node.output()).back();
  std::vector<Operand> operands;
  size_t packed = 0;
  int64_t scratch = 0;
  for (const size_t slot : {1, 2}) {
    const Value* weight = node.input(slot);
    const Sizes wanted{layer.directions(), layer.gates() * hidden,
                       slot == 1 ? shapes.sizes(node.input(0)).back() : hidden};
    if (shapes.sizes(weight) != wanted)
      fail("its {} is {}, but must have the shape [{}]", slot == 1 ? "W" : "R",
           shapes.facts(weight).to_string(), join(wanted));
    Operand& operand =
        operands.emplace_back(factors_of(slot, wanted, layer), shapes.slot(weight), std::nullopt, scratch);
    if (is_packed(weight, layer))
      operand.packed_position = packed++;
    else
      scratch += operand.factors.packed_size;
  }
  const auto multiply = [operands](const Frame& frame, const RecurrentProduct& product) {
    operands[product.matrix == Matrix::Input ? 0 : 1].multiply(frame, product);
  };
  return plan_recurrence(node, layer, shapes, hidden, multiply, scratch * sizeof(float));
}

Kernel load_layer(Node& node, KernelWeights& weights) {
  const RecurrentLayer layer = RecurrentLayer::of(node).value();
  for (const size_t slot : {1, 2}) {
    const Tensor& weight = node.input(slot)->tensor;
    if (is_packed(node.input(slot), layer))
      add_packed(weights, weight, factors_of(slot, weight.shape(), layer));
  }
  return {[&node, layer](const Shapes& shapes) { return plan_layer(node, layer, shapes); }};
}

bool is_float_layer(const Node& node) {
  const auto suits = [&](const Value* operand) {
    return operand->dtype == (operand == node.input(4) ? DType::Int32 : DType::Float32);
  };
  return std::ranges::all_of(node.operands(), suits) && RecurrentLayer::of(node);
}

}  // namespace

std::vector<KernelInfo> recurrent_kernels() { return {{{"LSTM", "GRU", "RNN"}, is_float_layer, load_layer}}; }

}  // namespace skewline::cpu
