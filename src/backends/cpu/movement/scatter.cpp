#include <cmath>
#include <cstring>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/movement/indexed_elements.h"
#include "ops/axes.h"

// These run on one thread, since indices may repeat.
namespace skewline::cpu {
namespace {

enum class Update : uint8_t { Replace, Add, Multiply, Max, Min };

std::optional<Update> update_of(const Node& node) {
  constexpr auto kNames = std::to_array<std::string_view>({"none", "add", "mul", "max", "min"});
  const auto* found = std::ranges::find(kNames, node.attributes.string("reduction", "none"));
  return found == kNames.end() ? std::nullopt : std::optional(static_cast<Update>(found - kNames.begin()));
}

/// Calls visit(T{}, combine) with a type that stands for the elements, and what makes one of two.
template <class Visit>
void visit_update(Update update, DType dtype, Visit visit) {
  if (update == Update::Replace) {
    const auto replace_if_as_wide = [&]<class T>(T tag) {
      if (element_size(dtype) == sizeof(T)) visit(tag, [](T, T fresh) { return fresh; });
    };
    std::apply([&](auto... tags) { (replace_if_as_wide(tags), ...); },
               std::tuple<uint8_t, uint16_t, uint32_t, uint64_t>());
    return;
  }
  visit_numeric(dtype, [&]<class T>(T tag) {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    if (update == Update::Add)
      return visit(
          tag, [](T a, T b) { return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b)); });
    visit(tag, [update](T a, T b) {
      if (update == Update::Multiply)
        return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
      return (update == Update::Max ? a < b : b < a) || std::isnan(static_cast<double>(b)) ? b : a;
    });
  });
}

template <class T, class Combine>
void update_piece(T* __restrict piece, const T* __restrict updates, int64_t length, Combine combine) {
  // The compiler makes vectors only of a loop whose length it knows.
  constexpr int64_t kBlock = 16;
  int64_t first = 0;
  for (; first + kBlock <= length; first += kBlock) {
    for (int64_t at = 0; at < kBlock; ++at)
      piece[first + at] = combine(piece[first + at], updates[first + at]);
  }
  for (; first < length; ++first) piece[first] = combine(piece[first], updates[first]);
}

/// Makes the step that starts from the data and calls scatter(result, indices, updates, combine).
template <class Scatter>
Thunk scatter_into_data(const Node& node, const Shapes& shapes, Scatter scatter) {
  return [=, dtype = node.output()->dtype, update = update_of(node).value(),
          source = shapes.slot(node.input(0)), index_slot = shapes.slot(node.input(1)),
          index_type = node.input(1)->dtype, updates = shapes.slot(node.input(2)),
          result = shapes.slot(node.output()), count = shapes.count(node.output())](const Frame& frame) {
    if (frame.bytes(source) != frame.write(result))
      std::memcpy(frame.write(result), frame.bytes(source), byte_count(dtype, count));
    visit_update(update, dtype, [&]<class T>(T, auto combine) {
      scatter(frame.write<T>(result), Indices(frame, index_slot, index_type), frame.read<T>(updates),
              combine);
    });
  };
}

[[noreturn]] void refuse_indices(const Node& node, const Shapes& shapes) {
  fail("its indices, {}, do not fit its data and updates", shapes.facts(node.input(1)).to_string());
}

Thunk plan_scatter_elements(const Node& node, const Shapes& shapes) {
  const Sizes data = shapes.sizes(node.input(0));
  const Sizes sizes = shapes.sizes(node.input(1));
  const auto axis = static_cast<size_t>(resolve_axis(node.attributes.integer("axis", 0), std::ssize(data)));
  bool fits = sizes == shapes.sizes(node.input(2)) && sizes.size() == data.size();
  for (size_t other = 0; fits && other < data.size(); ++other)
    fits = other == axis || sizes[other] <= data[other];
  if (!fits) refuse_indices(node, shapes);
  const IndexedElements elements(node, shapes);
  return scatter_into_data(
      node, shapes, [=](auto* result, const Indices& indices, const auto* updates, auto combine) {
        const int64_t pieces = elements.per_line();
        const int64_t length = elements.piece_length();
        for (int64_t line = 0, lines = pieces > 0 ? elements.lines() : 0; line < lines; ++line) {
          const auto locate = elements.line(line);
          for (int64_t at = 0; at < pieces; ++at, updates += length)
            update_piece(result + locate(at, indices), updates, length, combine);
        }
      });
}

/// Where a piece starts in the data, counted in pieces.
int64_t place_of_piece(const Indices& indices, int64_t piece, std::span<const int64_t> indexed_sizes) {
  int64_t place = 0;
  for (int64_t position = piece * std::ssize(indexed_sizes); const int64_t size : indexed_sizes)
    place = place * size + indices.at(position++, size);
  return place;
}

/// PyTorch writes an assignment to a slice with an index for each element. Those are known while planning,
/// and make few runs.
Thunk plan_known_scatter(const Node& node, const Shapes& shapes, int64_t pieces,
                         std::span<const int64_t> indexed_sizes, int64_t length) {
  struct Run {
    int64_t first;
    int64_t end;
  };
  const Tensor known = TensorStorage::transient(shapes.facts(node.input(1)).tensor);
  const Indices indices(TensorStorage::aligned(known), known.dtype());
  std::vector<Run> runs;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const int64_t first = place_of_piece(indices, piece, indexed_sizes) * length;
    if (runs.empty() || runs.back().end != first) runs.push_back({first, first});
    runs.back().end += length;
  }
  shapes.note_table(runs.capacity() * sizeof(Run));
  return scatter_into_data(
      node, shapes,
      [runs = std::move(runs)](auto* result, const Indices&, const auto* updates, auto combine) {
        for (const auto [first, end] : runs) {
          update_piece(result + first, updates, end - first, combine);
          updates += end - first;
        }
      });
}

Thunk plan_scatter_nd(const Node& node, const Shapes& shapes) {
  const Sizes data = shapes.sizes(node.input(0));
  Sizes wanted = shapes.sizes(node.input(1));
  if (wanted.empty() || wanted.back() > std::ssize(data)) refuse_indices(node, shapes);
  const int64_t depth = wanted.back();
  wanted.pop_back();
  const int64_t pieces = element_count(wanted);
  wanted.insert(wanted.end(), data.begin() + depth, data.end());
  if (wanted != shapes.sizes(node.input(2))) refuse_indices(node, shapes);
  const Sizes indexed(data.begin(), data.begin() + depth);
  const int64_t length = volume(data, depth);
  if (shapes.facts(node.input(1)).tensor) return plan_known_scatter(node, shapes, pieces, indexed, length);
  return scatter_into_data(
      node, shapes, [=](auto* result, const Indices& indices, const auto* updates, auto combine) {
        for (int64_t piece = 0; piece < pieces; ++piece, updates += length)
          update_piece(result + place_of_piece(indices, piece, indexed) * length, updates, length, combine);
      });
}

/// Each sample of the batch writes its update from a start of its own, along one axis.
Thunk plan_tensor_scatter(const Node& node, const Shapes& shapes) {
  const Sizes sizes = shapes.sizes(node.input(0));
  const Sizes given = shapes.sizes(node.input(1));
  const int64_t axis = resolve_axis(node.attributes.integer("axis", -2), std::ssize(sizes));
  const int64_t room = sizes[axis];
  Sizes wanted = sizes;
  if (given.size() == sizes.size()) wanted[axis] = std::min(given[axis], room);
  if (axis == 0 || given != wanted || (node.input(2) && shapes.sizes(node.input(2)) != Sizes{sizes[0]}))
    fail("its update and indices do not fit {} along axis {}", shapes.facts(node.input(0)).to_string(), axis);
  return [=, length = given[axis], lines = volume(sizes, 0, axis), per_sample = volume(sizes, 1, axis),
          width = byte_count(node.output()->dtype, volume(sizes, axis + 1)),
          wraps = node.attributes.string("mode", "linear") == "circular", source = shapes.slot(node.input(0)),
          update = shapes.slot(node.input(1)), starts = shapes.slot(node.input(2)),
          result = shapes.slot(node.output())](const Frame& frame) {
    std::byte* cache = frame.write(result);
    if (frame.bytes(source) != cache) std::memcpy(cache, frame.bytes(source), lines * room * width);
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t start = starts == kNoSlot ? 0 : frame.read<int64_t>(starts)[line / per_sample];
      if (start < 0 || (!wraps && start > room - length))
        fail("{} positions from {} on do not fit into {}", length, start, room);
      for (int64_t step = 0; step < length; ++step)
        std::memcpy(cache + (line * room + (start % room + step) % room) * width,
                    frame.bytes(update) + (line * length + step) * width, width);
    }
  };
}

bool has_known_mode(const Node& node) {
  const std::string mode = node.attributes.string("mode", "linear");
  return mode == "linear" || mode == "circular";
}

template <Thunk (*plan)(const Node&, const Shapes&)>
Kernel load_over_data(Node& node, KernelWeights& weights) {
  return {.plan = load_nothing<plan>(node, weights).plan, .overwrites = node.input(0)};
}

Kernel load_scatter_elements(Node& node, KernelWeights& weights) {
  Kernel kernel = load_over_data<plan_scatter_elements>(node, weights);
  kernel.takes_strides = IndexedElements::takes_strides(node);
  return kernel;
}

bool has_known_update(const Node& node) {
  const auto update = update_of(node);
  return has_indices(node) && update &&
         (update == Update::Replace ? element_size(node.input(0)->dtype) <= sizeof(uint64_t)
                                    : has_numeric_data(node));
}

// The indices count through the whole result, as those of the MaxPool counted through its input.
Thunk plan_max_unpool(const Node& node, const Shapes& shapes) {
  if (shapes.sizes(node.input(1)) != shapes.sizes(node.input(0))) refuse_indices(node, shapes);
  return [width = element_size(node.output()->dtype), source = shapes.slot(node.input(0)),
          index_slot = shapes.slot(node.input(1)), count = shapes.count(node.input(0)),
          result = shapes.slot(node.output()), size = shapes.count(node.output())](const Frame& frame) {
    const Indices indices(frame, index_slot, DType::Int64);
    std::memset(frame.write(result), 0, size * width);
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(frame.write(result) + indices.at(i, size) * width, frame.bytes(source) + i * width, width);
  };
}

}  // namespace

std::vector<KernelInfo> scatter_kernels() {
  return {{{"ScatterElements"}, has_known_update, load_scatter_elements},
          {{"ScatterND"}, has_known_update, load_over_data<plan_scatter_nd>},
          {{"TensorScatter"}, has_known_mode, load_over_data<plan_tensor_scatter>},
          {{"MaxUnpool"}, has_indices, load_nothing<plan_max_unpool>}};
}

}  // namespace skewline::cpu
