#include <cstring>

#include "backends/cpu/movement/strided_copy.h"
#include "backends/cpu/sampling/resample.h"
#include "base/fail.h"
#include "ir/dtype.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

struct Transfer {
  Slot from;
  Slot to;
  StridedCopy copy;
};

Thunk run_all(std::vector<Transfer> transfers) {
  return [transfers = std::move(transfers)](const Frame& frame) {
    for (const Transfer& transfer : transfers)
      transfer.copy.run(frame.bytes(transfer.from), frame.write(transfer.to), frame.pool());
  };
}

/// Fills the whole result, seen as a box of `sizes`, from input 0.
Thunk copy_from(const Node& node, const Shapes& shapes, const Sizes& sizes, const StridedCopy::Layout& from) {
  return run_all({{shapes.slot(node.input(0)),
                   shapes.slot(node.output()),
                   {sizes, from, {dense_strides(sizes)}, element_size(node.output()->dtype)}}});
}

Thunk plan_transpose(const Node& node, const Shapes& shapes) {
  const Sizes strides =
      permuted(dense_strides(shapes.sizes(node.input(0))), permutation_of(shapes.view(node)).value());
  return copy_from(node, shapes, shapes.sizes(node.output()), {strides});
}

Thunk plan_slice(const Node& node, const Shapes& shapes) {
  const std::vector<SliceRange> ranges = slice_ranges(shapes.view(node)).value();
  StridedCopy::Layout from{dense_strides(shapes.sizes(node.input(0)))};
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    from.offset += ranges[axis].start.value() * from.strides[axis];
    if (ranges[axis].count != 1) from.strides[axis] *= ranges[axis].step;
  }
  return copy_from(node, shapes, shapes.sizes(node.output()), from);
}

Thunk plan_expand(const Node& node, const Shapes& shapes) {
  const Sizes sizes = shapes.sizes(node.output());
  return copy_from(node, shapes, sizes, {broadcast_strides(shapes.sizes(node.input(0)), sizes.size())});
}

// Each axis becomes two: the repeat, and the place within it.
Thunk plan_tile(const Node& node, const Shapes& shapes) {
  const Sizes source = shapes.sizes(node.input(0));
  const Sizes result = shapes.sizes(node.output());
  const Sizes source_strides = dense_strides(source);
  Sizes sizes;
  Sizes strides;
  for (size_t axis = 0; axis < source.size(); ++axis) {
    sizes.insert(sizes.end(), {result[axis] / source[axis], source[axis]});
    strides.insert(strides.end(), {0, source_strides[axis]});
  }
  return copy_from(node, shapes, sizes, {strides});
}

/// Short runs, such as a pixel's channels, would each have a cache line of the whole read from memory again.
/// So this moves all pieces of a few rows before the next rows.
Thunk plan_interleaving(const Node& node, const Shapes& shapes, int64_t rows) {
  const bool joins = node.is("Concat");
  const Value* whole = joins ? node.output() : node.input(0);
  const auto row_bytes = [&](const Value* value) {
    return static_cast<int64_t>(byte_count(value->dtype, shapes.count(value) / rows));
  };
  std::vector<std::pair<Slot, int64_t>> pieces;
  for (const Value* piece : joins ? node.inputs() : node.outputs()) {
    if (row_bytes(piece) > 0) pieces.emplace_back(shapes.slot(piece), row_bytes(piece));
  }
  return [=, slot = shapes.slot(whole), stride = row_bytes(whole)](const Frame& frame) {
    const int64_t block = rows_per_task(stride);
    frame.pool().run_ranges(rows, 4 * block, [&](int64_t begin, int64_t end, int) {
      for (; begin < end; begin += block) {
        const int64_t count = std::min(block, end - begin);
        for (int64_t offset = begin * stride; const auto& [piece, bytes] : pieces) {
          const std::byte* from = joins ? frame.bytes(piece) + begin * bytes : frame.bytes(slot) + offset;
          std::byte* to = joins ? frame.write(slot) + offset : frame.write(piece) + begin * bytes;
          for (int64_t row = 0; row < count; ++row)
            std::memcpy(to + row * (joins ? stride : bytes), from + row * (joins ? bytes : stride), bytes);
          offset += bytes;
        }
      }
    });
  };
}

Thunk plan_concat_or_split(const Node& node, const Shapes& shapes) {
  const bool joins = node.is("Concat");
  const Value* whole = joins ? node.output() : node.input(0);
  StridedCopy::Layout place{dense_strides(shapes.sizes(whole))};
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), std::ssize(place.strides));
  const size_t width = element_size(whole->dtype);
  constexpr int64_t kLeastRows = 64;
  if (const int64_t rows = volume(shapes.sizes(whole), 0, axis); rows >= kLeastRows)
    return plan_interleaving(node, shapes, rows);
  std::vector<Transfer> transfers;
  for (const Value* piece : joins ? node.inputs() : node.outputs()) {
    const Sizes sizes = shapes.sizes(piece);
    if (joins)
      transfers.push_back(
          {shapes.slot(piece), shapes.slot(whole), {sizes, {dense_strides(sizes)}, place, width}});
    else
      transfers.push_back(
          {shapes.slot(whole), shapes.slot(piece), {sizes, place, {dense_strides(sizes)}, width}});
    place.offset += sizes[axis] * place.strides[axis];
  }
  return run_all(std::move(transfers));
}

bool is_known_pad(const Node& node) {
  const std::string mode = node.attributes.string("mode", "constant");
  if (mode != "constant") return mode == "edge" || mode == "reflect" || mode == "wrap";
  return (node.input(1) || is_float32(node.input(0))) && node.input(0)->dtype != DType::Float8E8M0;
}

/// The element that a border repeats at `place`, which counts from the start of the data.
int64_t repeated_place(const std::string& mode, int64_t place, int64_t length) {
  if (mode == "edge" || length == 1) return std::clamp<int64_t>(place, 0, length - 1);
  const int64_t period = mode == "wrap" ? length : 2 * (length - 1);
  const int64_t phase = (place % period + period) % period;
  return phase < length ? phase : period - phase;
}

/// Negative amounts crop first, and the border repeats what is left.
Thunk plan_repeating_pad(const Node& node, const Shapes& shapes, const Sizes& amounts) {
  const std::string mode = node.attributes.string("mode", "");
  const Sizes sizes = shapes.sizes(node.input(0));
  std::vector<AxisSampling> samplings;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t before = amounts[axis];
    const int64_t after = amounts[axis + sizes.size()];
    if (before == 0 && after == 0) continue;
    const int64_t first = std::max<int64_t>(-before, 0);
    const int64_t length = sizes[axis] - first + std::min<int64_t>(after, 0);
    if (length <= 0) fail("axis {} has no element to repeat", axis);
    AxisSampling& sampling = samplings.emplace_back(axis);
    for (int64_t place = -before; place < sizes[axis] + after; ++place)
      sampling.add_result(std::array{Tap{first + repeated_place(mode, place - first, length)}});
  }
  return plan_resampling(node, shapes, std::move(samplings));
}

Thunk plan_pad(const Node& node, const Shapes& shapes) {
  const Sizes amounts = constants_of(pad_amounts(shapes.view(node)).value()).value();
  if (node.attributes.string("mode", "constant") != "constant")
    return plan_repeating_pad(node, shapes, amounts);
  Sizes kept = shapes.sizes(node.input(0));
  StridedCopy::Layout from{dense_strides(kept)};
  StridedCopy::Layout to{dense_strides(shapes.sizes(node.output()))};
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    // A negative amount crops.
    const auto cropped = [&](int64_t amount) { return -std::clamp<int64_t>(amount, -kept[axis], 0); };
    const int64_t front = cropped(amounts[axis]);
    kept[axis] = std::max<int64_t>(kept[axis] - front - cropped(amounts[axis + kept.size()]), 0);
    from.offset += front * from.strides[axis];
    if (kept[axis] > 0) to.offset += std::max<int64_t>(amounts[axis], 0) * to.strides[axis];
  }
  if (node.input(2) && shapes.count(node.input(2)) != 1)
    fail("its value has {} elements, not one", shapes.count(node.input(2)));
  const size_t width = element_size(node.output()->dtype);
  const std::array<float, 4> attribute{node.attributes.real("value", 0)};
  return [=, copy = StridedCopy(kept, from, to, width), source = shapes.slot(node.input(0)),
          value = shapes.slot(node.input(2)), result = shapes.slot(node.output()),
          count = shapes.count(node.output())](const Frame& frame) {
    fill_elements(
        frame.write(result),
        value == kNoSlot ? reinterpret_cast<const std::byte*>(attribute.data()) : frame.bytes(value), width,
        count);
    copy.run(frame.bytes(source), frame.write(result), frame.pool());
  };
}

Thunk plan_trilu(const Node& node, const Shapes& shapes) {
  if (node.input(1) && shapes.count(node.input(1)) != 1)
    fail("its diagonal has {} elements, not one", shapes.count(node.input(1)));
  const Sizes sizes = shapes.sizes(node.output());
  const int64_t rows = sizes[sizes.size() - 2];
  const int64_t columns = sizes.back();
  const auto width = static_cast<int64_t>(element_size(node.output()->dtype));
  return [=, is_upper = node.attributes.integer("upper", 1) != 0, source = shapes.slot(node.input(0)),
          shift = shapes.slot(node.input(1)), result = shapes.slot(node.output()),
          lines = element_count(sizes) / columns](const Frame& frame) {
    const int64_t diagonal = shift == kNoSlot ? 0 : std::clamp(*frame.read<int64_t>(shift), -rows, columns);
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t edge = std::clamp<int64_t>(line % rows + diagonal + (is_upper ? 0 : 1), 0, columns);
      std::byte* out = frame.write(result) + line * columns * width;
      std::copy_n(frame.bytes(source) + line * columns * width, columns * width, out);
      std::fill(out + (is_upper ? 0 : edge) * width, out + (is_upper ? edge : columns) * width, std::byte{0});
    }
  };
}

bool always(const Node&) { return true; }

}  // namespace

std::vector<KernelInfo> copy_kernels() {
  return {
      {{"Transpose"}, always, load_nothing<plan_transpose>},
      {{"Slice"}, always, load_nothing<plan_slice>},
      {{"Expand"}, always, load_nothing<plan_expand>},
      {{"Tile"}, always, load_nothing<plan_tile>},
      {{"Concat", "Split"}, always, load_nothing<plan_concat_or_split>},
      {{"Pad"}, is_known_pad, load_nothing<plan_pad>},
      {{"Trilu"}, always, load_nothing<plan_trilu>},
  };
}

}  // namespace skewline::cpu
