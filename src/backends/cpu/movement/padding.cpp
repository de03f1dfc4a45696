#include "backends/cpu/movement/strided_copy.h"
#include "backends/cpu/sampling/resample.h"
#include "base/fail.h"
#include "ir/dtype.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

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

/// Copies of one element to all that lies around a box of `kept` sizes, which starts at `corner`.
std::vector<StridedCopy> border_fills(Sizes sizes, const Sizes& corner, const Sizes& kept, size_t width) {
  const StridedLayout element{Sizes(sizes.size())};
  StridedLayout inside{dense_strides(sizes)};
  if (element_count(kept) == 0) return {{sizes, element, inside, width}};
  std::vector<StridedCopy> fills;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t whole = sizes[axis];
    for (const auto [first, end] :
         {std::array<int64_t, 2>{0, corner[axis]}, {corner[axis] + kept[axis], whole}}) {
      sizes[axis] = end - first;
      if (end > first)
        fills.emplace_back(sizes, element,
                           StridedLayout{inside.strides, inside.offset + first * inside.strides[axis]},
                           width);
    }
    sizes[axis] = kept[axis];
    inside.offset += corner[axis] * inside.strides[axis];
  }
  return fills;
}

Thunk plan_pad(const Node& node, const Shapes& shapes) {
  const Sizes amounts = constants_of(pad_amounts(shapes.view(node)).value()).value();
  if (node.attributes.string("mode", "constant") != "constant")
    return plan_repeating_pad(node, shapes, amounts);
  Sizes kept = shapes.sizes(node.input(0));
  StridedLayout from{dense_strides(kept)};
  StridedLayout to{dense_strides(shapes.sizes(node.output()))};
  Sizes corner(kept.size());
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    // A negative amount crops.
    const auto cropped = [&](int64_t amount) { return -std::clamp<int64_t>(amount, -kept[axis], 0); };
    const int64_t front = cropped(amounts[axis]);
    kept[axis] = std::max<int64_t>(kept[axis] - front - cropped(amounts[axis + kept.size()]), 0);
    from.offset += front * from.strides[axis];
    corner[axis] = kept[axis] > 0 ? std::max<int64_t>(amounts[axis], 0) : 0;
    to.offset += corner[axis] * to.strides[axis];
  }
  if (node.input(2) && shapes.count(node.input(2)) != 1)
    fail("its value has {} elements, not one", shapes.count(node.input(2)));
  const size_t width = element_size(node.output()->dtype);
  const std::array<float, 4> attribute{node.attributes.real("value", 0)};
  return [=, copy = StridedCopy(kept, from, to, width), source = shapes.slot(node.input(0)),
          value = shapes.slot(node.input(2)), result = shapes.slot(node.output()),
          fills = border_fills(shapes.sizes(node.output()), corner, kept, width)](const Frame& frame) {
    copy.run(frame.bytes(source), frame.write(result), frame.pool());
    const auto* filler =
        value == kNoSlot ? reinterpret_cast<const std::byte*>(attribute.data()) : frame.bytes(value);
    for (const StridedCopy& fill : fills) fill.run(filler, frame.write(result), frame.pool());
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

}  // namespace

std::vector<KernelInfo> padding_kernels() {
  return {
      {{"Pad"}, is_known_pad, load_nothing<plan_pad>},
      {{"Trilu"}, accepts_any, load_nothing<plan_trilu>},
  };
}

}  // namespace skewline::cpu
