#include <cmath>
#include <limits>

#include "backends/cpu/kernel.h"
#include "backends/cpu/vector/rows.h"
#include "base/fail.h"
#include "ir/dtype.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// Turns [outer, length, inner] into [outer, inner].
struct Pass {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

/// One for each run of reduced axes, from the innermost, and at least one.
std::vector<Pass> passes_for(Sizes sizes, const std::vector<bool>& reduced) {
  std::vector<Pass> passes;
  for (size_t end = sizes.size(); end > 0; --end) {
    if (!reduced[end - 1]) continue;
    size_t begin = end - 1;
    while (begin > 0 && reduced[begin - 1]) --begin;
    passes.push_back({volume(sizes, 0, begin), volume(sizes, begin, end), volume(sizes, end)});
    std::fill(sizes.begin() + static_cast<int64_t>(begin), sizes.begin() + static_cast<int64_t>(end), 1);
    end = begin + 1;
  }
  if (passes.empty()) passes.push_back({1, 1, element_count(sizes)});
  return passes;
}

void run_pass(const Pass& pass, Combine combine, float scale, const float* from, float* to,
              ThreadPool& pool) {
  if (pass.inner == 1 || pass.length == 0) {
    pool.run_ranges(pass.outer * pass.inner, rows_per_task(pass.length),
                    [&](int64_t begin, int64_t end, int) {
                      for (int64_t row = begin; row < end; ++row)
                        to[row] = reduce_row(combine, from + row * pass.length, pass.length) * scale;
                    });
    return;
  }
  // Rows are combined a group at a time, into the result so far, in strips that stay in cache.
  constexpr int64_t kGroup = 32;
  constexpr int64_t kStrip = 256;
  const int64_t strips = divide_up(pass.inner, kStrip);
  pool.run_ranges(pass.outer * strips, rows_per_task(pass.length * std::min(pass.inner, kStrip)),
                  [&](int64_t begin, int64_t end, int) {
                    std::array<const float*, kGroup + 1> rows{};
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t column = task % strips * kStrip;
                      float* out = to + task / strips * pass.inner + column;
                      for (int64_t first = 0; first < pass.length; first += kGroup) {
                        size_t count = 0;
                        const int64_t last = std::min(pass.length, first + kGroup);
                        for (int64_t row = first; row < last; ++row)
                          rows[count++] = from + (task / strips * pass.length + row) * pass.inner + column;
                        if (first > 0) rows[count++] = out;
                        combine_rows(combine, rows.data(), count, std::min(kStrip, pass.inner - column),
                                     last == pass.length ? scale : 1, out);
                      }
                    }
                  });
}

template <class T>
void run_pass(const Pass& pass, Combine combine, float, const T* from, T* to, ThreadPool&) {
  using Limits = std::numeric_limits<T>;
  std::fill_n(to, pass.outer * pass.inner,
              combine == Combine::Sum   ? 0
              : combine == Combine::Max ? Limits::min()
                                        : Limits::max());
  for (int64_t row = 0; row < pass.outer * pass.length; ++row) {
    for (int64_t column = 0; column < pass.inner; ++column) {
      T& result = to[row / pass.length * pass.inner + column];
      const T x = from[row * pass.inner + column];
      if (combine == Combine::Sum)
        __builtin_add_overflow(result, x, &result);
      else
        result = combine == Combine::Max ? std::max(result, x) : std::min(result, x);
    }
  }
}

Step plan_reduction(const Node& node, const Shapes& shapes) {
  const std::vector<Pass> passes =
      passes_for(shapes.sizes(node.input(0)), reduced_axes(shapes.view(node)).value());
  const Combine combine = node.is("ReduceMax")   ? Combine::Max
                          : node.is("ReduceMin") ? Combine::Min
                                                 : Combine::Sum;
  const int64_t combined = shapes.count(node.input(0)) / shapes.count(node.output());
  const float scale = node.is("ReduceMean") ? 1 / static_cast<float>(combined) : 1;
  int64_t partial_size = 0;
  for (const Pass& pass : std::span(passes).first(passes.size() - 1))
    partial_size = std::max(partial_size, pass.outer * pass.inner);
  return [=, dtype = node.output()->dtype, source = shapes.slot(node.input(0)),
          result = shapes.slot(node.output())](const Frame& frame) {
    visit_among<float, int32_t, int64_t>(dtype, [&]<class T>(T) {
      T* partials = frame.device().shared_scratch<T>(2 * partial_size);
      const T* from = frame.read<T>(source);
      for (size_t index = 0; index < passes.size(); ++index) {
        const bool is_last = index + 1 == passes.size();
        T* to = is_last ? frame.write<T>(result) : partials + index % 2 * partial_size;
        run_pass(passes[index], combine, is_last ? scale : 1, from, to, frame.pool());
        from = to;
      }
    });
  };
}

template <class T>
void accumulate(const Pass& pass, bool is_exclusive, bool is_reversed, const T* from, T* to) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  for (int64_t line = 0; line < pass.outer * pass.inner; ++line) {
    Wide total = 0;
    for (int64_t step = 0; step < pass.length; ++step) {
      const int64_t at =
          (line / pass.inner * pass.length + (is_reversed ? pass.length - 1 - step : step)) * pass.inner +
          line % pass.inner;
      const Wide before = std::exchange(total, total + static_cast<Wide>(from[at]));
      to[at] = static_cast<T>(is_exclusive ? before : total);
    }
  }
}

Step plan_cumulative_sum(const Node& node, const Shapes& shapes) {
  if (shapes.count(node.input(1)) != 1)
    fail("its axis has {} elements, not one", shapes.count(node.input(1)));
  return [&node, sizes = shapes.sizes(node.output()), source = shapes.slot(node.input(0)),
          axis_slot = shapes.slot(node.input(1)), result = shapes.slot(node.output())](const Frame& frame) {
    const int64_t given = node.input(1)->dtype == DType::Int64 ? *frame.read<int64_t>(axis_slot)
                                                               : *frame.read<int32_t>(axis_slot);
    const int64_t axis = resolve_axis(given, std::ssize(sizes));
    visit_among<float, int32_t, int64_t>(node.output()->dtype, [&]<class T>(T) {
      accumulate({volume(sizes, 0, axis), sizes[axis], volume(sizes, axis + 1)},
                 node.attributes.integer("exclusive", 0) != 0, node.attributes.integer("reverse", 0) != 0,
                 frame.read<T>(source), frame.write<T>(result));
    });
  };
}

bool has_reducible_type(const Node& node) {
  return is_float32(node.input(0)) || (is_index(node.input(0)->dtype) && !node.is("ReduceMean"));
}

}  // namespace

std::vector<KernelInfo> reduction_kernels() {
  return {
      {{"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"},
       has_reducible_type,
       load_nothing<plan_reduction>},
      {{"CumSum"}, has_reducible_type, load_nothing<plan_cumulative_sum>},
  };
}

}  // namespace skewline::cpu
