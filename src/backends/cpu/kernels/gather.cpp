#include <cstring>

#include "backends/cpu/kernels/kernel.h"
#include "base/fail.h"
#include "ir/dtype.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// Indices come with the request, so each one is checked.
class Indices {
 public:
  Indices(const Frame& frame, Slot slot, DType dtype)
      : data_(frame.read<std::byte>(slot)), is_wide_(dtype == DType::Int64) {}

  int64_t at(int64_t position, int64_t size) const {
    const int64_t index = is_wide_ ? reinterpret_cast<const int64_t*>(data_)[position]
                                   : reinterpret_cast<const int32_t*>(data_)[position];
    if (index < -size || index >= size) fail("index {} is out of range for an axis of size {}", index, size);
    return index < 0 ? index + size : index;
  }

 private:
  const std::byte* data_;
  bool is_wide_;
};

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

// On one thread, since indices may repeat.
Thunk plan_scatter_elements(const Node& node, const Shapes& shapes) {
  const Sizes data = shapes.sizes(node.input(0));
  const Sizes sizes = shapes.sizes(node.input(1));
  const auto axis = static_cast<size_t>(resolve_axis(node.attributes.integer("axis", 0), std::ssize(data)));
  bool fits = sizes == shapes.sizes(node.input(2)) && sizes.size() == data.size();
  for (size_t other = 0; fits && other < data.size(); ++other)
    fits = other == axis || sizes[other] <= data[other];
  if (!fits)
    fail("its indices, {}, do not fit its data and updates", shapes.facts(node.input(1)).to_string());
  return [=, source = shapes.slot(node.input(0)), index_slot = shapes.slot(node.input(1)),
          index_type = node.input(1)->dtype, update_slot = shapes.slot(node.input(2)),
          result = shapes.slot(node.output()), strides = dense_strides(data),
          adds = node.attributes.string("reduction", "none") == "add"](const Frame& frame) {
    if (frame.bytes(source) != frame.write(result))
      std::memcpy(frame.write(result), frame.bytes(source), element_count(data) * sizeof(float));
    const Indices indices(frame, index_slot, index_type);
    const auto* updates = frame.read<float>(update_slot);
    const int64_t length = sizes.back();
    const int64_t step = axis + 1 == sizes.size() ? 0 : 1;
    for (int64_t first = 0, count = element_count(sizes); first < count; first += length) {
      float* line = frame.write<float>(result);
      for (int64_t other = std::ssize(sizes) - 1, rest = first / length; other-- > 0; rest /= sizes[other]) {
        if (other != axis) line += rest % sizes[other] * strides[other];
      }
      for (int64_t i = 0; i < length; ++i) {
        float& element = line[i * step + indices.at(first + i, data[axis]) * strides[axis]];
        element = adds ? element + updates[first + i] : updates[first + i];
      }
    }
  };
}

Kernel load_scatter_elements(Node& node, KernelWeights& weights) {
  return {.plan = load_nothing<plan_scatter_elements>(node, weights).plan, .overwrites = node.input(0)};
}

bool has_indices(const Node& node) { return is_index(node.input(1)->dtype); }

bool sets_or_adds_floats(const Node& node) {
  const std::string reduction = node.attributes.string("reduction", "none");
  return has_indices(node) && is_float32(node.input(0)) && (reduction == "none" || reduction == "add");
}

}  // namespace

std::vector<KernelInfo> gather_kernels() {
  return {
      {{"Gather"}, has_indices, load_nothing<plan_gather>},
      {{"GatherElements"}, has_indices, load_nothing<plan_gather_elements>},
      {{"GatherND"}, has_indices, load_nothing<plan_gather_nd>},
      {{"ScatterElements"}, sets_or_adds_floats, load_scatter_elements},
  };
}

}  // namespace skewline::cpu
