#include "backends/cpu/blocked/block_rules.h"

#include <cstring>

#include "backends/cpu/blocked/block_matrix.h"
#include "backends/cpu/blocked/packed_code.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "ops/fused.h"
#include "rewrite/fuser.h"

namespace skewline::cpu {
namespace {

/// A recipe for a table of [rows, length] codes of `bits` each, with rows that start on a byte.
/// `read(bytes, row, index)` takes each from the `source`.
template <class Read>
Tensor repacked_codes(const Tensor& source, int64_t rows, int64_t length, int64_t bits, const Read& read) {
  const Sizes shape{rows, divide_up<int64_t>(length * bits, 8)};
  return TensorStorage::deferred(DType::UInt8, shape, [=] {
    const Tensor elements = TensorStorage::transient(source);
    const std::byte* from = elements.bytes().data();
    Tensor result(DType::UInt8, shape);
    std::byte* to = result.mutable_bytes().data();
    std::memset(to, 0, result.byte_size());
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t index = 0; index < length; ++index)
        to[row * shape[1] + index * bits / 8] |=
            static_cast<std::byte>(read(from, row, index) << (index * bits % 8));
    }
    TensorStorage::release_pages(elements);
    return result;
  });
}

/// A recipe for a table of [rows, length] floats, each of which the `source` has at `locate(row, index)`.
template <class Locate>
Tensor repacked_floats(const Tensor& source, int64_t rows, int64_t length, const Locate& locate) {
  return TensorStorage::deferred(DType::Float32, {rows, length}, [=] {
    const Tensor elements = TensorStorage::transient(source);
    const std::span<const float> numbers = elements.data<float>();
    Tensor result(DType::Float32, {rows, length});
    const std::span<float> to = result.mutable_data<float>();
    for (int64_t index = 0; index < rows * length; ++index)
      to[index] = numbers[locate(index / length, index % length)];
    return result;
  });
}

Value* block_product(const std::vector<Value*>& inputs, Attributes attributes, Builder& b) {
  Operator product{.type = "MatMulNBits", .domain = std::string(kMicrosoftDomain), .version = 1};
  product.attributes = std::move(attributes);
  return b.node(std::move(product), inputs).output();
}

/// An order of the depth in which each block of weights has one scale.
struct DepthOrder {
  /// Without `groups`, it is the order that there is.
  DepthOrder(const Value* groups, int64_t depth, int64_t block) {
    const Ints given = groups ? integers_of(groups->tensor) : Ints();
    std::vector<Ints> members(divide_up(depth, block));
    for (int64_t index = 0; index < depth; ++index)
      members[groups ? given[index] : index / block].push_back(index);
    for (int64_t group = 0; group < std::ssize(members); ++group) {
      if (members[group].empty()) continue;
      sources.resize(round_up(std::ssize(sources), block), depth);
      sources.insert(sources.end(), members[group].begin(), members[group].end());
      blocks.resize(divide_up(std::ssize(sources), block), group);
    }
  }

  /// Where each weight comes from. The depth itself stands for padding.
  Ints sources;
  /// Where each block's scale does.
  Ints blocks;
};

bool needs_repacking(const Node& node) {
  constexpr DType kReal = DType::Float32;
  const Value* zeros = node.input(BlockSlot::kZeros);
  const Value* groups = node.input(BlockSlot::kGroups);
  const int64_t bits = node.attributes.integer("bits", 4);
  const int64_t block = node.attributes.integer("block_size", 0);
  const auto is_constant_of = [](const Value* value, DType dtype) {
    return value->is_constant() && value->dtype == dtype;
  };
  if (!is_float32(node.input(BlockSlot::kData)) || (bits != 2 && bits != 4 && bits != 8) || block % 16 != 0 ||
      node.attributes.integer("weight_prepacked", 0) != 0 ||
      !is_constant_of(node.input(BlockSlot::kCodes), DType::UInt8) ||
      !is_constant_of(node.input(BlockSlot::kScales), kReal) ||
      (zeros && !is_constant_of(zeros, DType::UInt8) && !is_constant_of(zeros, kReal)) ||
      (node.input(BlockSlot::kBias) && node.input(BlockSlot::kBias)->dtype != kReal))
    return false;
  if (!groups) return !is_runnable(node);
  const int64_t blocks = divide_up(node.attributes.integer("K", 0), block);
  return is_constant_of(groups, DType::Int32) && node.input(BlockSlot::kData)->shape &&
         std::ranges::all_of(integers_of(groups->tensor),
                             [&](int64_t group) { return group >= 0 && group < blocks; });
}

/// Sorts the depth by `g_idx`, and gives codes at least four bits.
Replacement repack_product(Node& node, Builder& b) {
  const int64_t depth = node.attributes.integer("K", 0);
  const int64_t columns = node.attributes.integer("N", 0);
  const int64_t block = node.attributes.integer("block_size", 0);
  const int64_t bits = node.attributes.integer("bits", 4);
  const int64_t wider = std::max<int64_t>(bits, 4);
  const int64_t blocks = divide_up(depth, block);
  const auto order = std::make_shared<DepthOrder>(node.input(BlockSlot::kGroups), depth, block);
  const auto new_blocks = std::ssize(order->blocks);
  const bool moves_depth = std::ssize(order->sources) != depth || !std::ranges::is_sorted(order->sources);

  std::vector<Value*> inputs = node.inputs();
  inputs.resize(BlockSlot::kBias + 1);
  inputs[BlockSlot::kGroups] = nullptr;
  Value*& data = inputs[BlockSlot::kData];
  if (std::ssize(order->sources) > depth) {
    Ints pads(2 * static_cast<size_t>(data->rank()));
    pads.back() = 1;
    data = b.op("Pad", {data, b.integers(pads)});
  }
  if (moves_depth) data = b.op("Gather", {data, b.integers(order->sources)}, {{"axis", int64_t{-1}}});

  // Narrower codes keep their distance from the middle of the range.
  const int shift = (1 << (wider - 1)) - (1 << (bits - 1));
  if (Value*& codes = inputs[BlockSlot::kCodes]; moves_depth || wider != bits) {
    const auto read = [=, lift = inputs[BlockSlot::kZeros] ? 0 : shift](const std::byte* bytes,
                                                                        int64_t column, int64_t index) {
      const int64_t source = index < std::ssize(order->sources) ? order->sources[index] : depth;
      return source == depth ? 0 : packed_code(bytes, bits, column * blocks * block + source) + lift;
    };
    codes = b.constant(repacked_codes(codes->tensor, columns, new_blocks * block, wider, read));
  }
  for (const size_t slot : {BlockSlot::kScales, BlockSlot::kZeros}) {
    if (!inputs[slot]) continue;
    const auto locate = [=](int64_t column, int64_t index) { return column * blocks + order->blocks[index]; };
    const auto read = [=](const std::byte* bytes, int64_t column, int64_t index) {
      return packed_code(bytes + column * divide_up<int64_t>(blocks * bits, 8), bits, order->blocks[index]);
    };
    const Tensor& table = inputs[slot]->tensor;
    inputs[slot] =
        b.constant(table.dtype() == DType::UInt8 ? repacked_codes(table, columns, new_blocks, wider, read)
                                                 : repacked_floats(table, columns, new_blocks, locate));
  }
  Attributes attributes = node.attributes;
  attributes.set("K", static_cast<int64_t>(order->sources.size()));
  attributes.set("bits", wider);
  return block_product(inputs, attributes, b);
}

/// The DequantizeLinear that makes `value` from a constant matrix of 4 or 8 bits in blocks, or null.
const Node* blocked_source(const Value* value, Builder& b) {
  const Node* source = b.producer(value, "DequantizeLinear");
  if (!source || !std::ranges::all_of(source->operands(), &Value::is_constant) || !is_float32(value) ||
      !is_float32(source->input(1)) || value->rank() != 2 || source->input(0)->tensor.size() == 0)
    return nullptr;
  const DType dtype = source->input(0)->dtype;
  const int64_t block = source->attributes.integer("block_size", 0);
  if (block < 1 ||
      (dtype != DType::Int4 && dtype != DType::UInt4 && dtype != DType::Int8 && dtype != DType::UInt8))
    return nullptr;
  Sizes blocks = source->input(0)->tensor.shape();
  int64_t& size = blocks[resolve_axis(source->attributes.integer("axis", 1), 2)];
  size = divide_up(size, block);
  const Value* zeros = source->input(2);
  const bool fits = source->input(1)->tensor.shape() == blocks &&
                    (!zeros || (zeros->dtype == dtype && zeros->tensor.shape() == blocks));
  return fits ? source : nullptr;
}

Replacement multiply_dequantized(Node& node, Builder& b) {
  bool is_transposed = node.attributes.integer("transB", 0) != 0;
  const Value* right = node.input(1);
  if (const Node* turn = b.producer(right, "Transpose");
      turn && permutation_of(OpView(*turn)) == Ints{1, 0}) {
    is_transposed = !is_transposed;
    right = turn->input(0);
  }
  const Node* source = blocked_source(right, b);
  const int64_t axis = is_transposed ? 1 : 0;
  if (!source || resolve_axis(source->attributes.integer("axis", 1), 2) != axis) return {};
  const Tensor& codes = source->input(0)->tensor;
  const int64_t depth = codes.shape()[axis];
  const int64_t columns = codes.shape()[1 - axis];
  const int64_t block = std::min(source->attributes.integer("block_size", 0), round_up<int64_t>(depth, 16));
  if (block % 16 != 0) return {};
  const int64_t blocks = divide_up(depth, block);
  const int64_t bits = bit_width(codes.dtype());
  // With its top bit flipped, a signed code is an unsigned one whose zero is the middle of the range.
  const int flip = codes.dtype() == DType::Int4 || codes.dtype() == DType::Int8 ? 1 << (bits - 1) : 0;
  const auto locate = [=](int64_t length) {
    return [=](int64_t column, int64_t index) {
      return is_transposed ? column * length + index : index * columns + column;
    };
  };
  const auto read = [=](int64_t length) {
    return [=](const std::byte* bytes, int64_t column, int64_t index) {
      return index < length ? packed_code(bytes, bits, locate(length)(column, index)) ^ flip : 0;
    };
  };
  Value* data =
      node.attributes.integer("transA", 0) != 0 ? b.transpose(node.input(0), {1, 0}) : node.input(0);
  std::vector<Value*> inputs{
      data, b.constant(repacked_codes(codes, columns, blocks * block, bits, read(depth))),
      b.constant(repacked_floats(source->input(1)->tensor, columns, blocks, locate(blocks)))};
  if (const Value* zeros = source->input(2))
    inputs.push_back(b.constant(repacked_codes(zeros->tensor, columns, blocks, bits, read(blocks))));
  else if (flip == 0)
    inputs.push_back(b.constant(repacked_codes(codes, columns, blocks, bits, read(0))));

  const auto scaled = [&](Value* value, const char* name) {
    const float factor = node.attributes.real(name, 1);
    return factor == 1 ? value : b.op("Mul", {value, b.scalar(DType::Float32, factor)});
  };
  Value* product =
      scaled(block_product(inputs, {{"K", depth}, {"N", columns}, {"bits", bits}, {"block_size", block}}, b),
             "alpha");
  if (!node.input(2) || node.attributes.real("beta", 1) == 0) return product;
  return b.op("Add", {product, scaled(node.input(2), "beta")});
}

Replacement gather_dequantized(Node& node, Builder& b) {
  const Node* source = blocked_source(node.input(0), b);
  // For bytes the two operators differ in the zero that they assume.
  if (!source || (is_byte_sized(source->input(0)->dtype) &&
                  (source->input(0)->dtype != DType::UInt8 || !source->input(2))))
    return {};
  Operator gather{.type = "GatherBlockQuantized", .domain = std::string(kMicrosoftDomain), .version = 1};
  gather.attributes = {{"gather_axis", node.attributes.integer("axis", 0)},
                       {"quantize_axis", source->attributes.integer("axis", 1)},
                       {"block_size", source->attributes.integer("block_size", 0)},
                       {"bits", int64_t{bit_width(source->input(0)->dtype)}}};
  return b.node(gather, {source->input(0), node.input(1), source->input(1), source->input(2)}).output();
}

/// A table that is too large to be folded still shares its elements with its view.
Replacement gather_through_view(Node& node, Builder& b) {
  const Node* view = is_microsoft(node, "GatherBlockQuantized") ? b.producer(node.input(0)) : nullptr;
  const auto sizes = view ? view->output()->sizes() : std::nullopt;
  if (!sizes || !has_trait(*view, Trait::View) || !view->input(0)->is_constant()) return {};
  std::vector<Value*> inputs = node.inputs();
  inputs[0] = b.constant(view->input(0)->tensor.reshaped(*sizes));
  return b.like(node, inputs);
}

std::string choose_columns(Node& producer, Node& consumer, size_t slot) {
  const bool suits = slot == 0 && consumer.is("Gather") && producer.is("Transpose") &&
                     producer.input(0)->is_constant() && is_float32(producer.input(0)) &&
                     permutation_of(OpView(producer)) == Ints{1, 0} &&
                     resolve_axis(consumer.attributes.integer("axis", 0), 2) == 0;
  return std::string(suits ? kColumnsKind : "");
}

}  // namespace

std::vector<Lowering> block_lowerings() {
  return {{"repack-blocks", {"MatMulNBits"}, needs_repacking, repack_product, kMicrosoftDomain}};
}

RuleSet block_rules() {
  return {Rule("multiply-blocks", "").on({"MatMul", "Gemm"}).replace(Rule::OnNode(multiply_dequantized)),
          Rule("gather-blocks", "").on({"Gather"}).replace(Rule::OnNode(gather_dequantized)),
          Rule("gather-through-view", "").replace(Rule::OnNode(gather_through_view))};
}

bool is_block_product(const Node& node) {
  return is_microsoft(node, "MatMulNBits") || fused_kind(node) == kBlockProductKind;
}

Rule tied_embedding_rule() {
  return fusion_rule("fuse-tied-embedding",
                     "The rows of a transposed constant are read from its packed columns", choose_columns);
}

}  // namespace skewline::cpu
