#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/reduction/lines.h"
#include "backends/cpu/reduction/scalar_reduction.h"
#include "backends/cpu/vector/rows.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// Rows are combined in chunks, so that threads share a long sum and it loses no precision.
constexpr int64_t kChunk = 256;

/// Turns [outer, length, inner] into [outer, chunks, inner].
struct Pass {
  int64_t outer;
  int64_t length;
  int64_t inner;

  int64_t chunks() const { return inner == 1 || length == 0 ? 1 : divide_up(length, kChunk); }
};

/// Some for each run of reduced axes, from the innermost, and at least one.
std::vector<Pass> passes_for(Sizes sizes, const std::vector<bool>& reduced) {
  std::vector<Pass> passes;
  for (size_t end = sizes.size(); end > 0; --end) {
    if (!reduced[end - 1]) continue;
    size_t begin = end - 1;
    while (begin > 0 && reduced[begin - 1]) --begin;
    passes.push_back({volume(sizes, 0, begin), volume(sizes, begin, end), volume(sizes, end)});
    for (Pass pass = passes.back(); (pass.length = pass.chunks()) > 1;) passes.push_back(pass);
    std::fill(sizes.begin() + static_cast<int64_t>(begin), sizes.begin() + static_cast<int64_t>(end), 1);
    end = begin + 1;
  }
  if (passes.empty()) passes.push_back({1, 1, element_count(sizes)});
  return passes;
}

/// Rows are combined in strips that stay in cache.
constexpr int64_t kStrip = 256;

/// Combines a group of rows at a time, into the result so far.
void combine_strip(Combine combine, const float* from, int64_t length, int64_t stride, int64_t width,
                   float scale, float* out) {
  constexpr int64_t kGroup = 32;
  std::array<const float*, kGroup + 1> rows{};
  for (int64_t first = 0; first < length; first += kGroup) {
    size_t count = 0;
    const int64_t last = std::min(length, first + kGroup);
    for (int64_t row = first; row < last; ++row) rows[count++] = from + row * stride;
    if (first > 0) rows[count++] = out;
    combine_rows(combine, rows.data(), count, width, last == length ? scale : 1, out);
  }
}

void run_pass(const Pass& pass, Combine combine, float scale, const float* from, float* to,
              const Frame& frame) {
  // For longer rows, transposing costs more than to reduce the lanes of a vector.
  constexpr int64_t kLongestTransposed = 8;
  ThreadPool& pool = frame.pool();
  if (pass.inner == 1 && pass.length > 0 && pass.length <= kLongestTransposed && pass.outer > 0) {
    return Lines({pass.outer, pass.length}, 1, 2)
        .for_each_strip(frame, from, nullptr, [&](const Columns& columns, int64_t first, float*) {
          combine_strip(combine, columns.from, columns.length, columns.step, columns.lines, scale,
                        to + first);
        });
  }
  if (pass.inner == 1 || pass.length == 0) {
    return pool.run_ranges(
        pass.outer * pass.inner, rows_per_task(pass.length), [&](int64_t begin, int64_t end, int) {
          reduce_rows(combine, from + begin * pass.length, end - begin, pass.length, scale, to + begin);
        });
  }
  const int64_t strips = divide_up(pass.inner, kStrip);
  const int64_t grain = rows_per_task(std::min(pass.length, kChunk) * std::min(pass.inner, kStrip));
  pool.run_ranges(pass.outer * pass.chunks() * strips, grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % strips * kStrip;
      const int64_t chunk = task / strips;
      const int64_t row = chunk % pass.chunks() * kChunk;
      combine_strip(combine, from + (chunk / pass.chunks() * pass.length + row) * pass.inner + column,
                    std::min(kChunk, pass.length - row), pass.inner, std::min(kStrip, pass.inner - column),
                    scale, to + chunk * pass.inner + column);
    }
  });
}

Thunk plan_reduction(const Node& node, const Shapes& shapes) {
  if (!is_float32(node.input(0)) || node.is("ReduceProd")) return plan_scalar_reduction(node, shapes);
  const std::vector<Pass> passes =
      passes_for(shapes.sizes(node.input(0)), reduced_axes(shapes.view(node)).value());
  const Combine combine = node.is("ReduceMax")   ? Combine::Max
                          : node.is("ReduceMin") ? Combine::Min
                                                 : Combine::Sum;
  const int64_t combined = shapes.count(node.input(0)) / shapes.count(node.output());
  const float scale = node.is("ReduceMean") ? 1 / static_cast<float>(combined) : 1;
  int64_t partial_size = 0;
  for (const Pass& pass : std::span(passes).first(passes.size() - 1))
    partial_size = std::max(partial_size, pass.outer * pass.chunks() * pass.inner);
  return [=, source = shapes.slot(node.input(0)), result = shapes.slot(node.output())](const Frame& frame) {
    auto* partials = frame.device().shared_scratch<float>(2 * partial_size);
    const auto* from = frame.read<float>(source);
    for (size_t index = 0; index < passes.size(); ++index) {
      const bool is_last = index + 1 == passes.size();
      float* to = is_last ? frame.write<float>(result) : partials + index % 2 * partial_size;
      run_pass(passes[index], combine, is_last ? scale : 1, from, to, frame);
      from = to;
    }
  };
}

bool is_reducible(const Node& node) { return has_numeric_data(node) || node.input(0)->dtype == DType::Bool; }

}  // namespace

std::vector<KernelInfo> reduction_kernels() {
  return {
      {{"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"},
       is_reducible,
       load_nothing<plan_reduction>},
  };
}

}  // namespace skewline::cpu
