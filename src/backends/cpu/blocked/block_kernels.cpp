// The product with weights that are quantized in blocks, and the embeddings that share a product's weights.
#include "backends/cpu/blocked/block_matrix.h"
#include "backends/cpu/blocked/block_rules.h"
#include "backends/cpu/blocked/packed_code.h"
#include "backends/cpu/kernels/indices.h"
#include "backends/cpu/matmul/packed_matrix.h"
#include "ops/axes.h"
#include "ops/fused.h"

namespace skewline::cpu {
namespace {

bool is_plain_block_product(const Node& node) {
  const auto holds = [&](size_t slot, DType dtype) {
    return node.input(slot)->is_constant() && node.input(slot)->dtype == dtype;
  };
  const int64_t bits = node.attributes.integer("bits", 4);
  const Value* bias = node.input(BlockSlot::kBias);
  return is_float32(node.input(BlockSlot::kData)) && holds(BlockSlot::kCodes, DType::UInt8) &&
         holds(BlockSlot::kScales, DType::Float32) &&
         (!node.input(BlockSlot::kZeros) || holds(BlockSlot::kZeros, DType::UInt8) ||
          holds(BlockSlot::kZeros, DType::Float32)) &&
         !node.input(BlockSlot::kGroups) && (!bias || is_float32(bias)) && (bits == 4 || bits == 8) &&
         node.attributes.integer("block_size", 0) % 16 == 0 &&
         node.attributes.integer("weight_prepacked", 0) == 0;
}

BlockMatrix matrix_of(const Node& product) {
  const Attributes& attributes = product.attributes;
  return {attributes.integer("bits", 4), attributes.integer("block_size", 0), attributes.integer("K", 0),
          attributes.integer("N", 0), product.input(BlockSlot::kZeros)};
}

void pack_product(const Node& product, KernelWeights& weights) {
  matrix_of(product).add(weights, product.input(BlockSlot::kCodes), product.input(BlockSlot::kScales),
                         product.input(BlockSlot::kZeros));
}

Kernel load_block_product(Node& node, KernelWeights& weights) {
  constexpr int64_t kInt8Accuracy = 4;
  const std::vector<Node*> members = members_of(node);
  const Node* product = members.front();
  pack_product(*product, weights);
  return {[&node, product, rest = std::vector<const Node*>(members.begin() + 1, members.end())](
              const Shapes& shapes) -> Thunk {
    const BlockMatrix matrix = matrix_of(*product);
    return [matrix, rounds_rows = product->attributes.integer("accuracy_level", 0) == kInt8Accuracy,
            count = shapes.count(node.output()) / matrix.columns(), rows = shapes.slot(product->input(0)),
            result = shapes.slot(node.output()),
            epilogue = Epilogue(rest, product->output(), product->input(BlockSlot::kBias), shapes)](
               const Frame& frame) {
      matrix.multiply(frame, frame.read<float>(rows), count, rounds_rows, epilogue,
                      frame.write<float>(result));
    };
  }};
}

/// Has `read(frame, row, out)` write each row of the table that the node's indices name.
template <class Read>
Thunk gather_rows(const Node& gather, const Shapes& shapes, int64_t rows, int64_t length, Read read) {
  return [=, count = shapes.count(gather.input(1)), index_slot = shapes.slot(gather.input(1)),
          index_type = gather.input(1)->dtype, result = shapes.slot(gather.output())](const Frame& frame) {
    const Indices indices(frame, index_slot, index_type);
    frame.pool().run_ranges(count, rows_per_task(4 * length), [&](int64_t begin, int64_t end, int) {
      for (int64_t piece = begin; piece < end; ++piece)
        read(frame, indices.at(piece, rows), frame.write<float>(result) + piece * length);
    });
  };
}

Kernel load_columns(Node& node, KernelWeights& weights) {
  const std::vector<Node*> members = members_of(node);
  const Tensor& matrix = members.front()->input(0)->tensor;
  pack_matrix(weights, matrix, DType::Float32);
  return {[gather = members.back(), depth = matrix.shape()[0],
           columns = matrix.shape()[1]](const Shapes& shapes) {
    return gather_rows(*gather, shapes, columns, depth, [](const Frame& frame, int64_t column, float* out) {
      PackedMatrix(frame.weights()[0]).copy_column(column, out);
    });
  }};
}

int64_t code_bits(const Node& gather) {
  return gather.input(0)->dtype == DType::UInt8 ? gather.attributes.integer("bits", 4) : 4;
}

bool is_plain_block_gather(const Node& node) {
  const Value& table = *node.input(0);
  if (!has_indices(node) || !is_float32(node.input(2)) || table.rank() < 1 ||
      (node.input(3) && node.input(3)->dtype != table.dtype))
    return false;
  if (table.dtype != DType::UInt8) return table.dtype == DType::UInt4 || table.dtype == DType::Int4;
  const int64_t bits = code_bits(node);
  return bits == 8 || ((bits == 2 || bits == 4) && resolve_axis(node.attributes.integer("quantize_axis", 1),
                                                                table.rank()) == table.rank() - 1);
}

/// Reads a table of any layout where it lies.
Thunk plan_block_gather(const Node& node, const Shapes& shapes) {
  const DType dtype = node.input(0)->dtype;
  const int64_t bits = code_bits(node);
  const int64_t per_byte = dtype == DType::UInt8 ? 8 / bits : 1;
  Sizes table = shapes.sizes(node.input(0));
  const int64_t axis = resolve_axis(node.attributes.integer("gather_axis", 0), std::ssize(table));
  const int64_t quantized = resolve_axis(node.attributes.integer("quantize_axis", 1), std::ssize(table));
  table[quantized] *= per_byte;
  const int64_t block = node.attributes.integer("block_size", 128);
  const int64_t blocks = divide_up(table[quantized], block);
  const int flip = dtype == DType::Int4 ? 8 : 0;
  return [=, length = volume(table, axis + 1), inner = volume(table, quantized + 1),
          usual_zero = dtype == DType::UInt4 ? 0 : 1 << (bits - 1), count = shapes.count(node.input(1)),
          elements = shapes.count(node.output()), index_type = node.input(1)->dtype,
          data = shapes.slot(node.input(0)), index_slot = shapes.slot(node.input(1)),
          scale_slot = shapes.slot(node.input(2)), zero_slot = shapes.slot(node.input(3)),
          result = shapes.slot(node.output())](const Frame& frame) {
    const Indices indices(frame, index_slot, index_type);
    const std::byte* codes = frame.bytes(data);
    const std::byte* zeros = zero_slot == kNoSlot ? nullptr : frame.bytes(zero_slot);
    const auto* scales = frame.read<float>(scale_slot);
    frame.pool().run_ranges(
        elements / length, rows_per_task(8 * length), [&](int64_t begin, int64_t end, int) {
          for (int64_t piece = begin; piece < end; ++piece) {
            const int64_t first =
                (piece / count * table[axis] + indices.at(piece % count, table[axis])) * length;
            float* out = frame.write<float>(result) + piece * length;
            for (int64_t index = first; index < first + length; ++index) {
              const int64_t line = index / inner / table[quantized];
              const int64_t within = index / inner % table[quantized] / block * inner + index % inner;
              const int zero =
                  zeros ? packed_code(zeros, bits, line * round_up(blocks, per_byte) * inner + within) ^ flip
                        : usual_zero;
              *out++ = static_cast<float>((packed_code(codes, bits, index) ^ flip) - zero) *
                       scales[line * blocks * inner + within];
            }
          }
        });
  };
}

/// The product in the same graph whose columns are the rows of this node's table, or null.
const Node* tied_product(const Node& gather) {
  const Value& table = *gather.input(0);
  if (!table.is_constant() || table.dtype != DType::UInt8 || table.rank() != 2 ||
      resolve_axis(gather.attributes.integer("gather_axis", 0), 2) != 0 ||
      resolve_axis(gather.attributes.integer("quantize_axis", 1), 2) != 1)
    return nullptr;
  const auto is_shared = [](const Value* a, const Value* b) {
    if (!a || !b) return a == b;
    return a->is_constant() && TensorStorage::identity(a->tensor) == TensorStorage::identity(b->tensor);
  };
  const Sizes& sizes = table.tensor.shape();
  const Node* found = nullptr;
  gather.graph().for_each_node([&](const Node& node) {
    const Attributes& given = node.attributes;
    if (is_microsoft(node, "MatMulNBits") && is_plain_block_product(node) &&
        is_shared(&table, node.input(BlockSlot::kCodes)) &&
        is_shared(gather.input(2), node.input(BlockSlot::kScales)) &&
        is_shared(gather.input(3), node.input(BlockSlot::kZeros)) &&
        given.integer("bits", 4) == code_bits(gather) &&
        given.integer("block_size", 0) == gather.attributes.integer("block_size", 128) &&
        given.integer("N", 0) == sizes[0] && given.integer("K", 0) == sizes[1] * 8 / code_bits(gather))
      found = &node;
  });
  return found;
}

Kernel load_block_gather(Node& node, KernelWeights& weights) {
  if (const Node* product = tied_product(node)) pack_product(*product, weights);
  return {[&node](const Shapes& shapes) -> Thunk {
    const Sizes table = shapes.sizes(node.input(0));
    const int64_t bits = code_bits(node);
    const BlockMatrix matrix(bits, node.attributes.integer("block_size", 128), table.back() * 8 / bits,
                             table.front(), node.input(3));
    const auto read = [matrix](const Frame& frame, int64_t row, float* out) {
      matrix.read_column(frame.weights(), row, out);
    };
    // Nodes that look alike share a thunk, and only some of them may be tied.
    return [in_place = plan_block_gather(node, shapes),
            packed = gather_rows(node, shapes, matrix.columns(), matrix.depth(), read)](const Frame& frame) {
      (frame.weights().packed_bytes() > 0 ? packed : in_place)(frame);
    };
  }};
}

}  // namespace

std::vector<KernelInfo> block_kernels() {
  return {
      {{"MatMulNBits"}, is_plain_block_product, load_block_product, false, kMicrosoftDomain},
      {{kBlockProductKind}, is_plain_block_product, load_block_product},
      {{"GatherBlockQuantized"}, is_plain_block_gather, load_block_gather, false, kMicrosoftDomain},
      {{kColumnsKind}, has_indices, load_columns},
  };
}

}  // namespace skewline::cpu
