#include "backends/cpu/quantized/quantizers.h"

#include <cmath>
#include <cstring>

#include "ir/dtype.h"
#include "ops/axes.h"
#include "ops/quantized.h"

namespace skewline::cpu {
namespace {

bool is_code(DType dtype) {
  return (is_integer(dtype) && bit_width(dtype) <= 16) || dtype == DType::Int4 || dtype == DType::UInt4 ||
         dtype == DType::Int2 || dtype == DType::UInt2;
}

/// Reads and writes integers of 2 to 32 bits, which need not be aligned.
template <int kBits>
struct Packing {
  static constexpr int64_t kMask = (int64_t{1} << kBits) - 1;
  /// The least integer of the type.
  int64_t least;

  int64_t read(const std::byte* data, int64_t index) const {
    uint32_t bits = 0;
    std::memcpy(&bits, data + index * kBits / 8, divide_up(kBits, 8));
    return (((bits >> index * kBits % 8) - least) & kMask) + least;
  }

  /// The integers of a byte must be written in order.
  void write(std::byte* data, int64_t index, int64_t value) const {
    const int64_t shift = index * kBits % 8;
    auto bits = static_cast<uint32_t>((value & kMask) << shift);
    if (shift > 0) bits |= std::to_integer<uint32_t>(data[index * kBits / 8]);
    std::memcpy(data + index * kBits / 8, &bits, divide_up(kBits, 8));
  }
};

template <class Visit>
void visit_packing(DType dtype, Visit visit) {
  const int bits = bit_width(dtype);
  const bool is_signed = is_signed_integer(dtype) || dtype == DType::Int4 || dtype == DType::Int2;
  const int64_t least = is_signed ? -(int64_t{1} << (bits - 1)) : 0;
  if (bits == 2) visit(Packing<2>{least});
  if (bits == 4) visit(Packing<4>{least});
  if (bits == 8) visit(Packing<8>{least});
  if (bits == 16) visit(Packing<16>{least});
  if (bits == 32) visit(Packing<32>{least});
}

/// The tensor as [outer, length, inner], and which scale each element has.
struct ScaleMap {
  ScaleMap(const Node& node, const Shapes& shapes) : inner(shapes.count(node.input(0))) {
    if (shapes.count(node.input(1)) == 1) return;
    const Sizes sizes = shapes.sizes(node.input(0));
    const int64_t axis = resolve_axis(node.attributes.integer("axis", 1), std::ssize(sizes));
    length = sizes[axis];
    inner = volume(sizes, axis + 1);
    block = node.attributes.integer("block_size", 0);
  }

  /// Calls visit(first element, count, first scale, step between scales) for runs that cover [begin, end).
  template <class Visit>
  void for_each_run(int64_t begin, int64_t end, Visit visit) const {
    while (begin < end) {
      const int64_t row = begin / inner;
      const int64_t position = row % length;
      const int64_t first =
          block == 0 ? position
                     : (row / length * divide_up(length, block) + position / block) * inner + begin % inner;
      const int64_t count =
          std::min(end - begin, inner > 1    ? inner - begin % inner
                                : block == 0 ? length - position
                                             : std::min(length - position, block - position % block));
      visit(begin, count, first, (inner > 1) == (block > 0) ? 1 : 0);
      begin += count;
    }
  }

  int64_t length = 1;
  int64_t inner;
  int64_t block = 0;
};

struct PlainQuantizer {
  ScaleMap map;
  bool quantizes;
  DType dtype;
  int64_t count;
  Slot source;
  Slot scales;
  Slot zeros;
  Slot result;

  void operator()(const Frame& frame) const {
    // A range starts at a multiple of the grain, and so on a whole byte.
    frame.pool().run_ranges(count, kParallelElements, [&](int64_t begin, int64_t end, int) {
      visit_packing(dtype, [&](auto packing) { convert(frame, packing, begin, end); });
    });
  }

  template <int kBits>
  void convert(const Frame& frame, const Packing<kBits> packing, int64_t begin, int64_t end) const {
    const std::byte* from = frame.bytes(source);
    const auto* scale = frame.read<float>(scales);
    const std::byte* zero = zeros == kNoSlot ? nullptr : frame.bytes(zeros);
    std::byte* to = frame.write(result);
    const auto zero_at = [&](int64_t at) { return zero ? packing.read(zero, at) : 0; };
    const auto quantize_run = [&](int64_t first, int64_t size, int64_t at, int64_t step) {
      for (int64_t index = first; index < first + size; ++index, at += step) {
        float real;
        std::memcpy(&real, from + index * sizeof(float), sizeof(float));
        const float above =
            std::nearbyint(real / scale[at]) + static_cast<float>(zero_at(at) - packing.least);
        const float clamped = above > 0 ? std::min(above, static_cast<float>(packing.kMask)) : 0;
        packing.write(to, index, static_cast<int64_t>(clamped) + packing.least);
      }
    };
    const auto dequantize_run = [&](int64_t first, int64_t size, int64_t at, int64_t step) {
      for (int64_t index = first; index < first + size; ++index, at += step)
        reinterpret_cast<float*>(to)[index] =
            static_cast<float>(packing.read(from, index) - zero_at(at)) * scale[at];
    };
    quantizes ? map.for_each_run(begin, end, quantize_run) : map.for_each_run(begin, end, dequantize_run);
  }
};

}  // namespace

bool is_plain_quantizer(const Node& node) {
  const bool quantizes = node.type == "QuantizeLinear";
  const Value* reals = quantizes ? node.input(0) : node.output();
  const Value* codes = quantizes ? node.output() : node.input(0);
  const auto is_float32_or_absent = [&](const char* attribute) {
    return node.attributes.integer(attribute, 0) <= static_cast<int>(DType::Float32);
  };
  return is_float32(reals) && is_float32(node.input(1)) &&
         is_float32_or_absent(quantizes ? "precision" : "output_dtype") &&
         (is_code(codes->dtype) || (!quantizes && codes->dtype == DType::Int32)) &&
         (!node.input(2) || node.input(2)->dtype == codes->dtype);
}

Thunk plan_plain_quantizer(const Node& node, const Shapes& shapes) {
  const bool quantizes = node.type == "QuantizeLinear";
  return PlainQuantizer{ScaleMap(node, shapes),
                        quantizes,
                        (quantizes ? node.output() : node.input(0))->dtype,
                        shapes.count(node.output()),
                        shapes.slot(node.input(0)),
                        shapes.slot(node.input(1)),
                        shapes.slot(node.input(2)),
                        shapes.slot(node.output())};
}

std::optional<ElementOp> code_op_for(const Node& node) {
  if (!node.is(kQuantize) && !node.is(kDequantize) && !node.is(kFlipSign)) return std::nullopt;
  const Grid grid = Grid::read(node.attributes, node.is(kQuantize) ? "y_" : "x_").value_or(Grid());
  return ElementOp{find_code_map(node.type.substr(kInternalPrefix.size())),
                   {node.input(0)},
                   {grid.scale, static_cast<float>(grid.range.zero)}};
}

Grid quantize_dynamically(const float* reals, int64_t count, uint8_t* codes, ThreadPool* pool) {
  if (!pool || count <= kParallelElements) {
    const Grid grid = Grid::spanning(range_with_zero(reals, count));
    quantize(reals, count, grid.scale, grid.range.zero, codes);
    return grid;
  }
  std::vector<std::array<float, 2>> ranges(pool->size());
  const auto widen = [](std::array<float, 2>& range, const std::array<float, 2>& other) {
    range = {std::min(range[0], other[0]), std::max(range[1], other[1])};
  };
  pool->run_ranges(count, kParallelElements, [&](int64_t begin, int64_t end, int worker) {
    widen(ranges[worker], range_with_zero(reals + begin, end - begin));
  });
  for (const std::array<float, 2>& range : ranges) widen(ranges.front(), range);
  const Grid grid = Grid::spanning(ranges.front());
  pool->run_ranges(count, kParallelElements, [&](int64_t begin, int64_t end, int) {
    quantize(reals + begin, end - begin, grid.scale, grid.range.zero, codes + begin);
  });
  return grid;
}

}  // namespace skewline::cpu
