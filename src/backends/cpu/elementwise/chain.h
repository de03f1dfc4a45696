#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/map.h"

namespace skewline::cpu {

/// Elementwise nodes of one shape, run over tiles that stay in the first-level cache, so that only the inputs
/// and the result touch memory. Any mix of types and of broadcasting works, and no pattern needs a kernel of
/// its own.
class Chain {
 public:
  static constexpr size_t kMaxNodes = 20;

  /// The last node gives the result. Where `seed` is given, the caller supplies that value's elements. Only a
  /// view may change the shape, and no result before it is read after it.
  Chain(std::span<const Node* const> nodes, const Value* seed, const Shapes& shapes);

  /// Whether an input can be read at its strides about as fast as a dense one.
  static bool suits(const Value* input, const Shapes& shapes);

  bool empty() const { return instructions_.empty(); }

  /// Some elements of an input that the frame does not hold, from the one at `first`.
  struct Piece {
    Slot slot;
    const std::byte* data;
    int64_t first;
  };

  /// Computes elements [begin, begin + count) of the result into `out`, which holds those of the seed
  /// beforehand.
  void run(const Frame& frame, int64_t begin, int64_t count, void* out,
           std::span<const Piece> pieces = {}) const {
    run_box(frame, {begin, count}, out, pieces);
  }

  /// The same for `rows` runs of `count` floats that are `stride` apart in the result, and `pitch` in `out`.
  void run_rows(const Frame& frame, int64_t begin, int64_t rows, int64_t count, int64_t stride, int64_t pitch,
                float* out) const;

 private:
  static constexpr size_t kMaxTileBytes = 2048;
  static constexpr size_t kMaxRegisters = 5 * kMaxNodes;
  /// All tiles share this much of the stack, so a long chain has shorter ones.
  static constexpr size_t kStackBytes = kMaxRegisters * kMaxVectorBytes;

  /// The elements to compute, as `run_rows` describes them.
  struct Box {
    int64_t begin;
    int64_t count;
    int64_t rows = 1;
    int64_t stride = 0;
    int64_t pitch = 0;
  };

  /// Where an input is, less the elements that are `skipped`, and its room. If that holds a repeating row
  /// from the element at `first` on, it need not be filled again.
  struct Tile {
    const std::byte* source;
    int64_t skipped;
    std::byte* bytes;
    const std::byte* first;
    int64_t count;
  };

  /// A value from outside, broadcast to the result's shape.
  struct Input {
    size_t target;
    Slot slot;
    size_t width;
    /// With the axes merged that can be, innermost first. A stride is 0 where the value repeats.
    Sizes sizes{};
    Sizes strides{};
    /// A constant of one element, already repeated to fill a vector.
    std::vector<uint64_t> repeated{};

    /// Only an input that is broadcast while it is read needs a tile.
    bool needs_tile() const { return repeated.empty() && (sizes.size() > 1 || strides[0] == 0); }
    int64_t offset_of(int64_t row) const;
    /// Whether it is one dense row again and again, as a channel's factor is with channels last.
    bool repeats_row() const { return sizes.size() > 1 && strides[0] == 1 && strides[1] == 0; }
    Tile open(const Frame& frame, std::span<const Piece> pieces, std::byte* room) const;
    Stream fetch(int64_t begin, int64_t count, Tile& tile) const;
  };

  struct Instruction {
    MapFunction function;
    std::array<size_t, 3> operands;
    size_t target;
    std::array<float, 2> parameters;
  };

  void run_box(const Frame& frame, const Box& box, void* out, std::span<const Piece> pieces) const;
  void add_input(const Value* value, size_t target, const Sizes& result, const Shapes& shapes);

  std::vector<Input> inputs_;
  std::vector<Instruction> instructions_;
  size_t result_width_ = 0;
  size_t tile_bytes_ = 0;
  int64_t tile_ = 0;
  /// Tiles end at multiples of this, so that broadcast rows can be read where they lie.
  int64_t period_ = INT64_MAX;
};

}  // namespace skewline::cpu
