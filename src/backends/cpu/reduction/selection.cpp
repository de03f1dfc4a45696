#include <bit>
#include <cmath>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "base/fail.h"
#include "ops/axes.h"

// Kernels that rank the elements along an axis.
namespace skewline::cpu {
namespace {

template <class T>
bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

/// A tensor as lines along one axis.
struct Lines {
  Lines(const Node& node, const Shapes& shapes, int64_t default_axis) {
    const Sizes sizes = shapes.sizes(node.input(0));
    const int64_t axis = resolve_axis(node.attributes.integer("axis", default_axis), std::ssize(sizes));
    length = sizes[axis];
    stride = volume(sizes, axis + 1);
    count = volume(sizes, 0, axis) * stride;
  }

  /// The first element of a line, in a tensor whose lines have that length.
  int64_t start(int64_t line, int64_t of_length) const {
    return line / stride * of_length * stride + line % stride;
  }

  int64_t length;
  int64_t stride;
  int64_t count;
};

/// As in NumPy, a NaN is both the largest and the least.
template <class Better, class T>
int64_t position_of_best(const T* first, int64_t length, int64_t step) {
  int64_t position = 0;
  T best = *first;
  for (int64_t place = 0; place < length; ++place) {
    const T x = first[place * step];
    if (is_nan(x)) return place;
    if (!Better()(x, best)) continue;
    best = x;
    position = place;
  }
  return position;
}

Thunk plan_position_of_extreme(const Node& node, const Shapes& shapes) {
  const Lines lines(node, shapes, 0);
  if (lines.length == 0) fail("an empty axis has no extreme");
  return [=, wants_largest = node.is("ArgMax"),
          wants_last = node.attributes.integer("select_last_index", 0) != 0, dtype = node.input(0)->dtype,
          source = shapes.slot(node.input(0)), result = shapes.slot(node.output())](const Frame& frame) {
    const int64_t last = lines.length - 1;
    visit_numeric(dtype, [&]<class T>(T) {
      const auto find =
          wants_largest ? position_of_best<std::greater<>, T> : position_of_best<std::less<>, T>;
      const T* data = frame.read<T>(source);
      frame.pool().run_ranges(lines.count, rows_per_task(lines.length), [&](int64_t begin, int64_t end, int) {
        for (int64_t line = begin; line < end; ++line) {
          const T* first = data + lines.start(line, lines.length);
          frame.write<int64_t>(result)[line] =
              wants_last ? last - find(first + last * lines.stride, lines.length, -lines.stride)
                         : find(first, lines.length, lines.stride);
        }
      });
    });
  };
}

/// An integer that orders as the element does, with NaN after all numbers, where NumPy sorts it.
template <class T>
uint64_t sort_key(T x) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    // Adding 0 makes the two zeros equal.
    const auto bits = std::bit_cast<uint64_t>(static_cast<double>(x) + 0.0);
    return is_nan(x) ? UINT64_MAX : (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(x) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

/// A key, and the place that it came from, which breaks ties.
using Ranked = std::pair<uint64_t, int64_t>;

void sort_least(std::vector<Ranked>& ranks, int64_t count) {
  // A heap is fastest for a few of many.
  constexpr int64_t kMany = 64;
  const auto end = ranks.begin() + count;
  if (count * kMany < std::ssize(ranks)) return std::partial_sort(ranks.begin(), end, ranks.end());
  std::nth_element(ranks.begin(), end, ranks.end());
  std::sort(ranks.begin(), end);
}

Thunk plan_top_k(const Node& node, const Shapes& shapes) {
  const Lines lines(node, shapes, -1);
  return [=, kept = shapes.count(node.output()) / lines.count,
          flip = node.attributes.integer("largest", 1) != 0 ? UINT64_MAX : 0, dtype = node.input(0)->dtype,
          source = shapes.slot(node.input(0)), values = shapes.slot(node.output(0)),
          places = shapes.slot(node.output(1))](const Frame& frame) {
    frame.pool().run_ranges(lines.count, rows_per_task(lines.length), [&](int64_t begin, int64_t end, int) {
      std::vector<Ranked> ranks(lines.length);
      visit_numeric(dtype, [&]<class T>(T) {
        const T* data = frame.read<T>(source);
        for (int64_t line = begin; line < end; ++line) {
          const T* first = data + lines.start(line, lines.length);
          for (int64_t place = 0; place < lines.length; ++place)
            ranks[place] = {sort_key(first[place * lines.stride]) ^ flip, place};
          sort_least(ranks, kept);
          for (int64_t rank = 0, at = lines.start(line, kept); rank < kept; ++rank, at += lines.stride) {
            frame.write<T>(values)[at] = first[ranks[rank].second * lines.stride];
            frame.write<int64_t>(places)[at] = ranks[rank].second;
          }
        }
      });
    });
  };
}

}  // namespace

std::vector<KernelInfo> selection_kernels() {
  return {{{"ArgMax", "ArgMin"}, has_numeric_data, load_nothing<plan_position_of_extreme>},
          {{"TopK"}, has_numeric_data, load_nothing<plan_top_k>}};
}

}  // namespace skewline::cpu
