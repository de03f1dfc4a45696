#include <cstring>

#include "backends/cpu/movement/indexed_elements.h"
#include "ir/elements.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// Calls visit(bytes). The sizes of single elements come as constants, with which a copy is one instruction.
template <class Visit>
void visit_piece_size(size_t bytes, Visit visit) {
  if (bytes == 4) return visit(std::integral_constant<size_t, 4>());
  if (bytes == 8) return visit(std::integral_constant<size_t, 8>());
  visit(bytes);
}

/// Copies pieces of `length` elements, which lie in lines of `per_line`. `locate_line(line)` gives a function
/// of a piece's place in that line and of the indices, which tells where in the data the piece starts.
template <class LocateLine>
Thunk gather_pieces(const Node& node, const Shapes& shapes, int64_t length, int64_t per_line,
                    LocateLine locate_line) {
  const size_t width = element_size(node.output()->dtype);
  return [=, data = shapes.slot(node.input(0)), index_slot = shapes.slot(node.input(1)),
          index_type = node.input(1)->dtype, result = shapes.slot(node.output()),
          pieces = shapes.count(node.output()) / length](const Frame& frame) {
    frame.pool().run_ranges(pieces, rows_per_task(length), [&](int64_t begin, int64_t end, int) {
      visit_piece_size(length * width, [&](auto bytes) {
        // These are local, since a store of bytes would make the compiler read captures again.
        const Indices indices(frame, index_slot, index_type);
        const std::byte* from = frame.bytes(data);
        std::byte* to = frame.write(result) + begin * bytes;
        const size_t step = width;
        for (int64_t line = begin / per_line; line * per_line < end; ++line) {
          const auto locate = locate_line(line);
          const int64_t last = std::min(end - line * per_line, per_line);
          for (int64_t at = std::max<int64_t>(begin - line * per_line, 0); at < last; ++at, to += bytes)
            std::memcpy(to, from + locate(at, indices) * step, bytes);
        }
      });
    });
  };
}

Thunk plan_gather(const Node& node, const Shapes& shapes) {
  const Sizes data = shapes.sizes(node.input(0));
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), std::ssize(data));
  const int64_t length = volume(data, axis + 1);
  return gather_pieces(
      node, shapes, length, shapes.count(node.input(1)), [=, size = data[axis]](int64_t line) {
        return
            [=](int64_t at, const Indices& indices) { return (line * size + indices.at(at, size)) * length; };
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
  const IndexedElements elements(node, shapes);
  return gather_pieces(node, shapes, elements.piece_length(), elements.per_line(),
                       [=](int64_t line) { return elements.line(line); });
}

Kernel load_gather_elements(Node& node, KernelWeights& weights) {
  return {.plan = load_nothing<plan_gather_elements>(node, weights).plan,
          .takes_strides = IndexedElements::takes_strides(node)};
}

Thunk plan_gather_nd(const Node& node, const Shapes& shapes) {
  const Sizes data = shapes.sizes(node.input(0));
  const Sizes index_sizes = shapes.sizes(node.input(1));
  const int64_t batch_rank = node.attributes.integer("batch_dims", 0);
  const int64_t depth = index_sizes.back();
  const int64_t length = volume(data, batch_rank + depth);
  const int64_t per_batch = volume(index_sizes, batch_rank, index_sizes.size() - 1);
  return gather_pieces(node, shapes, length, per_batch, [=](int64_t batch) {
    return [=, sizes = data.data() + batch_rank](int64_t at, const Indices& indices) {
      int64_t offset = batch;
      for (int64_t i = 0; i < depth; ++i)
        offset = offset * sizes[i] + indices.at((batch * per_batch + at) * depth + i, sizes[i]);
      return offset * length;
    };
  });
}

}  // namespace

std::vector<KernelInfo> gather_kernels() {
  return {
      {{"Gather"}, has_indices, load_gather},
      {{"GatherElements"}, has_indices, load_gather_elements},
      {{"GatherND"}, has_indices, load_nothing<plan_gather_nd>},
  };
}

}  // namespace skewline::cpu
