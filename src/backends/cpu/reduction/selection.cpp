#include <bit>
#include <cmath>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/reduction/lines.h"
#include "backends/cpu/vector/rows.h"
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

Lines lines_of(const Node& node, const Shapes& shapes, int64_t default_axis) {
  const Sizes sizes = shapes.sizes(node.input(0));
  const auto axis =
      static_cast<size_t>(resolve_axis(node.attributes.integer("axis", default_axis), std::ssize(sizes)));
  return {sizes, axis, axis + 1};
}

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

Thunk plan_first_extreme_of_floats(const Node& node, const Shapes& shapes, const Lines& lines) {
  return [=, sign = node.is("ArgMax") ? 1.0F : -1.0F, source = shapes.slot(node.input(0)),
          result = shapes.slot(node.output())](const Frame& frame) {
    const auto* data = frame.read<float>(source);
    auto* places = frame.write<int64_t>(result);
    if (lines.suit_columns()) {
      return lines.for_each_strip(frame, data, nullptr, [&](const Columns& columns, int64_t first, float*) {
        place_largest_in_columns(columns, sign, places + first);
      });
    }
    frame.pool().run_ranges(lines.count, rows_per_task(lines.length), [&](int64_t begin, int64_t end, int) {
      place_largest_in_rows(data + begin * lines.length, end - begin, lines.length, sign, places + begin);
    });
  };
}

Thunk plan_position_of_extreme(const Node& node, const Shapes& shapes) {
  const Lines lines = lines_of(node, shapes, 0);
  if (lines.length == 0) fail("an empty axis has no extreme");
  const bool wants_last = node.attributes.integer("select_last_index", 0) != 0;
  if (is_float32(node.input(0)) && !wants_last && (lines.stride == 1 || lines.suit_columns()))
    return plan_first_extreme_of_floats(node, shapes, lines);
  return [=, wants_largest = node.is("ArgMax"), dtype = node.input(0)->dtype,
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

/// Leaves the best `count` of a line first in `ranks`, in order. Most elements are no better than the worst
/// of those found so far, and cost one comparison.
template <bool kWantsLargest, class T>
void rank_line(const T* first, int64_t length, int64_t step, int64_t count, std::vector<Ranked>& ranks) {
  // So few are kept in order all along. More are gathered, and thinned out now and then.
  constexpr int64_t kFew = 32;
  const auto ranked = [&](int64_t place) {
    const uint64_t key = sort_key(first[place * step]);
    return Ranked(kWantsLargest ? ~key : key, place);
  };
  const auto thin_out = [&] {
    std::nth_element(ranks.begin(), ranks.begin() + count - 1, ranks.end());
    ranks.resize(count);
  };
  ranks.clear();
  for (int64_t place = 0; place < count; ++place) ranks.push_back(ranked(place));
  count <= kFew ? std::sort(ranks.begin(), ranks.end()) : thin_out();
  T worst = first[ranks.back().second * step];
  for (int64_t place = count; place < length; ++place) {
    if (kWantsLargest ? first[place * step] <= worst : first[place * step] >= worst) [[likely]]
      continue;
    const Ranked fresh = ranked(place);
    if (count > kFew) {
      ranks.push_back(fresh);
      if (std::ssize(ranks) < 2 * count) continue;
      thin_out();
    } else if (fresh.first < ranks.back().first) {
      int64_t rank = count - 1;
      for (; rank > 0 && fresh.first < ranks[rank - 1].first; --rank) ranks[rank] = ranks[rank - 1];
      ranks[rank] = fresh;
    }
    worst = first[ranks.back().second * step];
  }
  if (count <= kFew) return;
  thin_out();
  std::ranges::sort(ranks);
}

Thunk plan_top_k(const Node& node, const Shapes& shapes) {
  const Lines lines = lines_of(node, shapes, -1);
  return [=, kept = shapes.count(node.output()) / lines.count,
          wants_largest = node.attributes.integer("largest", 1) != 0, dtype = node.input(0)->dtype,
          source = shapes.slot(node.input(0)), values = shapes.slot(node.output(0)),
          places = shapes.slot(node.output(1))](const Frame& frame) {
    frame.pool().run_ranges(lines.count, rows_per_task(lines.length), [&](int64_t begin, int64_t end, int) {
      std::vector<Ranked> ranks;
      visit_numeric(dtype, [&]<class T>(T) {
        const T* data = frame.read<T>(source);
        for (int64_t line = begin; line < end; ++line) {
          const T* first = data + lines.start(line, lines.length);
          (wants_largest ? rank_line<true, T> : rank_line<false, T>)(first, lines.length, lines.stride, kept,
                                                                     ranks);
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
