#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/movement/strided_copy.h"
#include "ir/dtype.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// Where each operand goes in the result.
std::vector<int64_t> locate_pieces(const Node& node, const Shapes& shapes) {
  const Sizes strides = shapes.strides(node.output());
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), std::ssize(strides));
  std::vector<int64_t> offsets;
  for (int64_t start = 0; const Value* piece : node.inputs()) {
    offsets.push_back(start * strides[axis]);
    start += shapes.sizes(piece)[axis];
  }
  return offsets;
}

class Concat {
 public:
  Concat(const Node& node, const Shapes& shapes) : result_(shapes.slot(node.output())) {
    const auto width = static_cast<int64_t>(element_size(node.output()->dtype));
    const StridedLayout place{shapes.strides(node.output())};
    for (size_t index = 0; const int64_t offset : locate_pieces(node, shapes)) {
      const Value* piece = node.input(index++);
      if (shapes.count(piece) == 0) continue;
      pieces_.push_back({shapes.slot(piece), offset * width, shapes.count(piece),
                         StridedCopy(shapes.sizes(piece), {shapes.strides(piece)}, place, width)});
    }
  }

  // Short runs, such as a pixel's channels, would each have a cache line of the result read from memory
  // again. So all pieces go through one part of the result before the next.
  void operator()(const Frame& frame) const {
    int64_t count = 0;
    int64_t batches = 0;
    for (const Piece& piece : pieces_) {
      if (is_in_place(frame, piece)) continue;
      count += piece.count;
      batches += piece.copy.batches();
    }
    // Each part visits every piece, so most visits must find work.
    const int64_t parts =
        std::min(divide_up(count, kParallelElements), divide_up(batches, std::ssize(pieces_)));
    frame.pool().run_ranges(parts, 1, [&](int64_t begin, int64_t end, int) {
      for (int64_t part = begin; part < end; ++part) {
        for (const Piece& piece : pieces_) {
          if (is_in_place(frame, piece)) continue;
          piece.copy.run_part(frame.bytes(piece.slot), frame.write(result_) + piece.offset, part, parts);
        }
      }
    });
  }

 private:
  struct Piece {
    Slot slot;
    /// In bytes.
    int64_t offset;
    int64_t count;
    StridedCopy copy;
  };

  bool is_in_place(const Frame& frame, const Piece& piece) const {
    return frame.bytes(piece.slot) == frame.write(result_) + piece.offset;
  }

  Slot result_;
  std::vector<Piece> pieces_;
};

Kernel load_concat(Node& node, KernelWeights&) {
  return {.plan = [&node](const Shapes& shapes) -> Thunk { return Concat(node, shapes); },
          .takes_strides = [](const Value*, const Shapes&) { return true; },
          .locate_operands = [&node](const Shapes& shapes) { return locate_pieces(node, shapes); }};
}

}  // namespace

std::vector<KernelInfo> concat_kernels() { return {{{"Concat"}, accepts_any, load_concat}}; }

}  // namespace skewline::cpu
