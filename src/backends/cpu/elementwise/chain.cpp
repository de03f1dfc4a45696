#include "backends/cpu/elementwise/chain.h"

#include <cstring>

#include "backends/cpu/elementwise/element_ops.h"
#include "backends/cpu/movement/strided_copy.h"
#include "ir/dtype.h"

namespace skewline::cpu {
namespace {

constexpr size_t kSeedRegister = 0;
/// Shorter rows are gathered into whole tiles, which costs less than a call for each.
constexpr int64_t kLongRow = 64;

}  // namespace

Chain::Chain(std::span<const Node* const> nodes, const Value* seed, const Shapes& shapes) {
  if (nodes.empty()) return;
  Sizes result = shapes.sizes(nodes.front()->output());
  result_width_ = element_size(nodes.back()->output()->dtype);
  size_t widest = result_width_;
  size_t registers = kSeedRegister + 1;
  std::vector<std::pair<const Value*, size_t>> assigned{{seed, kSeedRegister}};
  const auto register_of = [&](const Value* value) {
    if (!value) return instructions_.back().target;
    widest = std::max(widest, element_size(value->dtype));
    const auto found = std::ranges::find(assigned, value, &std::pair<const Value*, size_t>::first);
    if (found != assigned.end()) return found->second;
    add_input(value, registers, result, shapes);
    return assigned.emplace_back(value, registers++).second;
  };
  while (!nodes.empty()) {
    const std::optional<MergedOp> merged = merged_op_for(nodes);
    const size_t taken = merged ? merged->count : 1;
    const Node* node = nodes[taken - 1];
    nodes = nodes.subspan(taken);
    if (has_trait(*node, Trait::View)) {
      assigned.emplace_back(node->output(), register_of(node->input(0)));
      // An input that is read again is broadcast to the new shape, and so needs another register.
      assigned.erase(assigned.begin(), assigned.end() - 1);
      result = shapes.sizes(node->output());
      continue;
    }
    for (const ElementOp& op : merged ? std::vector{merged->op} : element_ops_for(*node)) {
      Instruction instruction{op.function, {}, 0, op.parameters};
      std::ranges::transform(op.operands, instruction.operands.begin(), register_of);
      instruction.target = registers++;
      instructions_.push_back(instruction);
    }
    assigned.emplace_back(node->output(), instructions_.back().target);
    widest = std::max(widest, element_size(node->output()->dtype));
  }
  // The last instruction writes the result itself.
  const size_t tiles = instructions_.size() - 1 + std::ranges::count_if(inputs_, &Input::needs_tile);
  tile_bytes_ = std::min(kMaxTileBytes, kMaxRegisters / std::max<size_t>(tiles, 1) * kMaxVectorBytes);
  const auto longest = static_cast<int64_t>(tile_bytes_ / widest);
  tile_ = longest;
  for (const Input& input : inputs_) {
    const int64_t row = input.sizes[0];
    if (input.repeats_row() && 2 * row <= longest)
      tile_ = longest / row * row;
    else if (input.sizes.size() > 1 && row >= kLongRow)
      period_ = std::min(period_, row);
  }
}

bool Chain::suits(const Value* input, const Shapes& shapes) {
  const Sizes sizes = shapes.sizes(input);
  const Sizes strides = shapes.strides(input);
  int64_t run = 1;
  for (size_t axis = sizes.size(); axis-- > 0; run *= sizes[axis]) {
    if (strides[axis] != run) return run >= kLongRow || (run == 1 && strides[axis] == 0);
  }
  return true;
}

void Chain::add_input(const Value* value, size_t target, const Sizes& result, const Shapes& shapes) {
  Input& input = inputs_.emplace_back(target, shapes.slot(value), element_size(value->dtype));
  const Sizes strides = broadcast_strides(shapes.sizes(value), shapes.strides(value), result.size());
  for (size_t axis = result.size(); axis-- > 0;) {
    if (result[axis] == 1) continue;
    if (!input.sizes.empty() && strides[axis] == input.strides.back() * input.sizes.back()) {
      input.sizes.back() *= result[axis];
    } else {
      input.sizes.push_back(result[axis]);
      input.strides.push_back(strides[axis]);
    }
  }
  if (input.sizes.empty()) input.sizes = input.strides = {1};
  if (const Tensor& constant = shapes.facts(value).tensor; constant.size() == 1) {
    input.repeated.resize(kMaxVectorBytes / sizeof(uint64_t));
    fill_elements(reinterpret_cast<std::byte*>(input.repeated.data()), constant.bytes().data(), input.width,
                  kMaxVectorBytes / input.width);
  }
}

int64_t Chain::Input::offset_of(int64_t row) const {
  int64_t offset = 0;
  for (size_t axis = 1; axis + 1 < sizes.size(); ++axis) {
    offset += row % sizes[axis] * strides[axis];
    row /= sizes[axis];
  }
  return offset + row * strides.back();
}

Chain::Tile Chain::Input::open(const Frame& frame, std::span<const Piece> pieces, std::byte* room) const {
  if (!repeated.empty()) return {};
  const auto piece = std::ranges::find(pieces, slot, &Piece::slot);
  return piece == pieces.end() ? Tile{frame.read<std::byte>(slot), 0, room, nullptr, 0}
                               : Tile{piece->data, piece->first, room, nullptr, 0};
}

Stream Chain::Input::fetch(int64_t begin, int64_t count, Tile& tile) const {
  if (!repeated.empty()) return {repeated.data(), 0};
  const bool repeats = strides[0] == 0;
  int64_t row = sizes.size() == 1 ? 0 : begin / sizes[0];
  int64_t column = begin - row * sizes[0];
  const auto next = [&] {
    return tile.source + (offset_of(row) + column * strides[0] - tile.skipped) * width;
  };
  if (column + count <= sizes[0]) {
    if (!repeats) return {next()};
    fill_elements(tile.bytes, next(), width, kMaxVectorBytes / width);
    return {tile.bytes, 0};
  }
  const bool is_one_row =
      repeats_row() && (row % sizes[1]) * sizes[0] + column + count <= sizes[1] * sizes[0];
  if (is_one_row && tile.first == next() && tile.count >= count) return {tile.bytes};
  tile.first = is_one_row ? next() : nullptr;
  tile.count = count;
  for (int64_t done = 0; done < count; ++row, column = 0) {
    const int64_t length = std::min(count - done, sizes[0] - column);
    if (repeats)
      fill_elements(tile.bytes + done * width, next(), width, length);
    else
      std::memcpy(tile.bytes + done * width, next(), length * width);
    done += length;
  }
  return {tile.bytes};
}

void Chain::run_rows(const Frame& frame, int64_t begin, int64_t rows, int64_t count, int64_t stride,
                     int64_t pitch, float* out) const {
  if (count == stride && count == pitch) count *= std::exchange(rows, 1);
  // Most often it is an activation alone, which needs no tiles.
  if (instructions_.size() != 1 || !inputs_.empty())
    return run_box(frame, {begin, count, rows, stride, pitch}, out, {});
  for (; rows-- > 0; out += pitch) {
    instructions_[0].function({{Stream{out}, Stream{out}, Stream{out}},
                               out,
                               static_cast<size_t>(count),
                               instructions_[0].parameters});
  }
}

void Chain::run_box(const Frame& frame, const Box& box, void* out, std::span<const Piece> pieces) const {
  if (empty() || box.count == 0) return;
  alignas(kCacheLine) std::byte tiles[kStackBytes];
  // Left unset, since this runs for every row of a product: each register is written before it is read.
  const void* data[kMaxRegisters];
  size_t masks[kMaxRegisters];
  masks[kSeedRegister] = SIZE_MAX;
  Tile input_tiles[kMaxRegisters];
  std::byte* free_tiles = tiles;
  for (const Input& input : inputs_) {
    input_tiles[input.target] = input.open(frame, pieces, free_tiles);
    if (input.needs_tile()) free_tiles += tile_bytes_;
  }
  for (int64_t row = 0, done = 0; row < box.rows;) {
    const int64_t position = box.begin + row * box.stride + done;
    int64_t length = std::min(tile_, box.count - done);
    if (period_ != INT64_MAX) length = std::min(length, period_ - position % period_);
    std::byte* result = static_cast<std::byte*>(out) + (row * box.pitch + done) * result_width_;
    data[kSeedRegister] = result;
    std::byte* tile = free_tiles;
    for (const Input& input : inputs_) {
      const Stream stream = input.fetch(position, length, input_tiles[input.target]);
      data[input.target] = stream.data;
      masks[input.target] = stream.mask;
    }
    for (const Instruction& instruction : instructions_) {
      MapArguments arguments{
          {},
          &instruction == &instructions_.back() ? result : std::exchange(tile, tile + tile_bytes_),
          static_cast<size_t>(length),
          instruction.parameters};
      for (size_t i = 0; i < arguments.in.size(); ++i)
        arguments.in[i] = {data[instruction.operands[i]], masks[instruction.operands[i]]};
      instruction.function(arguments);
      data[instruction.target] = arguments.out;
      masks[instruction.target] = SIZE_MAX;
    }
    done += length;
    if (done < box.count) continue;
    done = 0;
    ++row;
  }
}

}  // namespace skewline::cpu
