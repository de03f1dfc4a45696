#include <cstring>

#include "backends/cpu/kernels/indices.h"
#include "ir/elements.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// Copies pieces of `length` elements. `locate(piece, indices)` gives the element at which one starts in the
/// data.
template <class Locate>
Thunk gather_pieces(const Node& node, const Shapes& shapes, int64_t length, Locate locate) {
  const size_t width = element_size(node.output()->dtype);
  return [=, data = shapes.slot(node.input(0)), index_slot = shapes.slot(node.input(1)),
          index_type = node.input(1)->dtype, result = shapes.slot(node.output()),
          pieces = shapes.count(node.output()) / length](const Frame& frame) {
    const Indices indices(frame, index_slot, index_type);
    const std::byte* from = frame.bytes(data);
    frame.pool().run_ranges(pieces, rows_per_task(length), [&](int64_t begin, int64_t end, int) {
      for (int64_t piece = begin; piece < end; ++piece) {
        std::memcpy(frame.write(result) + piece * length * width, from + locate(piece, indices) * width,
                    length * width);
      }
    });
  };
}

Thunk plan_gather(const Node& node, const Shapes& shapes) {
  const Sizes data = shapes.sizes(node.input(0));
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), std::ssize(data));
  const int64_t length = volume(data, axis + 1);
  return gather_pieces(
      node, shapes, length,
      [=, size = data[axis], count = shapes.count(node.input(1))](int64_t piece, const Indices& indices) {
        return (piece / count * size + indices.at(piece % count, size)) * length;
      });
}

/// One index that is known while planning picks a view. The thunk reports one that is out of range.
std::vector<StridedLayout> locate_gather(const Node& node, const Shapes& shapes) {
  const Tensor& indices = shapes.facts(node.input(1)).tensor;
  if (!indices || indices.size() != 1) return {};
  Sizes strides = shapes.strides(node.input(0));
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), std::ssize(strides));
  const int64_t size = shapes.sizes(node.input(0))[axis];
  const int64_t index = integers_of(indices)[0];
  if (index < -size || index >= size) return {};
  const int64_t offset = (index < 0 ? index + size : index) * strides[axis];
  strides.insert(strides.erase(strides.begin() + axis), indices.shape().size(), 0);
  return {{strides, offset}};
}

Kernel load_gather(Node& node, KernelWeights&) {
  return {.plan = [&node](const Shapes& shapes) { return plan_gather(node, shapes); },
          .locate = [&node](const Shapes& shapes) { return locate_gather(node, shapes); }};
}

Thunk plan_gather_elements(const Node& node, const Shapes& shapes) {
  const Sizes data = shapes.sizes(node.input(0));
  const auto axis = static_cast<size_t>(resolve_axis(node.attributes.integer("axis", 0), std::ssize(data)));
  return gather_pieces(node, shapes, 1,
                       [=, strides = dense_strides(data), sizes = shapes.sizes(node.output())](
                           int64_t piece, const Indices& indices) {
                         int64_t offset = indices.at(piece, data[axis]) * strides[axis];
                         for (size_t other = sizes.size(); other-- > 0; piece /= sizes[other]) {
                           if (other != axis) offset += piece % sizes[other] * strides[other];
                         }
                         return offset;
                       });
}

Thunk plan_gather_nd(const Node& node, const Shapes& shapes) {
  const Sizes data = shapes.sizes(node.input(0));
  const Sizes index_sizes = shapes.sizes(node.input(1));
  const int64_t batch_rank = node.attributes.integer("batch_dims", 0);
  const int64_t depth = index_sizes.back();
  const int64_t length = volume(data, batch_rank + depth);
  const int64_t per_batch = volume(index_sizes, batch_rank, index_sizes.size() - 1);
  return gather_pieces(node, shapes, length, [=](int64_t piece, const Indices& indices) {
    int64_t offset = piece / per_batch;
    for (int64_t i = 0; i < depth; ++i)
      offset = offset * data[batch_rank + i] + indices.at(piece * depth + i, data[batch_rank + i]);
    return offset * length;
  });
}

}  // namespace

std::vector<KernelInfo> gather_kernels() {
  return {
      {{"Gather"}, has_indices, load_gather},
      {{"GatherElements"}, has_indices, load_nothing<plan_gather_elements>},
      {{"GatherND"}, has_indices, load_nothing<plan_gather_nd>},
  };
}

}  // namespace skewline::cpu
