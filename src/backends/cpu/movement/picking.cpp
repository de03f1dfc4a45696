#include "backends/cpu/movement/picking.h"

#include "backends/cpu/movement/strided_copy.h"
#include "ir/dtype.h"

// Operators that only pick elements at even distances. Each says where its results lie in its input.
namespace skewline::cpu {
namespace {

using Layouts = std::vector<StridedLayout>;

Layouts locate_transpose(const Node& node, const Shapes& shapes) {
  return {{permuted(shapes.strides(node.input(0)), permutation_of(shapes.view(node)).value())}};
}

Layouts locate_slice(const Node& node, const Shapes& shapes) {
  return {sliced(shapes.strides(node.input(0)), slice_ranges(shapes.view(node)).value())};
}

Layouts locate_expand(const Node& node, const Shapes& shapes) {
  return {{broadcast_strides(shapes.sizes(node.input(0)), shapes.strides(node.input(0)),
                             shapes.facts(node.output()).rank())}};
}

Layouts locate_split(const Node& node, const Shapes& shapes) {
  StridedLayout next{shapes.strides(node.input(0))};
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), std::ssize(next.strides));
  Layouts pieces;
  for (const Value* piece : node.outputs()) {
    pieces.push_back(next);
    next.offset += shapes.sizes(piece)[axis] * next.strides[axis];
  }
  return pieces;
}

/// The thunk is for results that are known while planning, which are copied at once.
template <Layouts (*locate)(const Node&, const Shapes&)>
Kernel load_picker(Node& node, KernelWeights&) {
  const auto plan = [&node](const Shapes& shapes) -> Thunk {
    std::vector<Thunk> copies;
    for (const StridedLayout& layout : locate(node, shapes)) {
      const Value* result = node.output(copies.size());
      copies.push_back(plan_copy(shapes.slot(node.input(0)), shapes.slot(result), shapes.sizes(result),
                                 layout, result->dtype));
    }
    return [copies](const Frame& frame) {
      for (const Thunk& copy : copies) copy(frame);
    };
  };
  return {.plan = plan, .locate = [&node](const Shapes& shapes) { return locate(node, shapes); }};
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
  return plan_copy(shapes.slot(node.input(0)), shapes.slot(node.output()), sizes, {strides},
                   node.output()->dtype);
}

}  // namespace

StridedLayout sliced(Sizes strides, std::span<const SliceRange> ranges) {
  int64_t offset = 0;
  for (int64_t* stride = strides.data(); const SliceRange& range : ranges) {
    if (range.count != 0) offset += range.start.value() * *stride;
    *stride++ *= range.count.value() > 1 ? range.step : 1;
  }
  return {std::move(strides), offset};
}

Thunk plan_copy(Slot from, Slot to, const Sizes& sizes, const StridedLayout& layout, DType dtype) {
  return [=, copy = StridedCopy(sizes, layout, {dense_strides(sizes)}, element_size(dtype))](
             const Frame& frame) { copy.run(frame.bytes(from), frame.write(to), frame.pool()); };
}

std::vector<KernelInfo> picking_kernels() {
  return {
      {{"Transpose"}, accepts_any, load_picker<locate_transpose>},
      {{"Slice"}, accepts_any, load_picker<locate_slice>},
      {{"Expand"}, accepts_any, load_picker<locate_expand>},
      {{"Split"}, accepts_any, load_picker<locate_split>},
      {{"Tile"}, accepts_any, load_nothing<plan_tile>},
  };
}

}  // namespace skewline::cpu
