#include "backends/cpu/decoding/attention_tiles.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/decoding/attention_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int kMostRows = 6;

/// c = a * b, or c += a * b, for one tile of columns.
struct PageProduct {
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t b_stride;
  int64_t depth;
  float* c;
  int64_t c_stride;
  bool adds;
  /// The first tile of rows fetches as much from here on as it reads of `b`.
  const float* upcoming;
};

template <int kRows, int kVectors, bool kFetches>
HWY_NOINLINE void multiply_tile(const PageProduct& job, int64_t first_row) {
  const int64_t a_stride = job.a_stride;
  const int64_t b_stride = job.b_stride;
  const int64_t c_stride = job.c_stride;
  float* const c = job.c + first_row * c_stride;
  const auto place = [&](int index) { return c + index / kVectors * c_stride + index % kVectors * kLanes; };
  Vec sums[kRows * kVectors];
  HWY_UNROLL(12)
  for (int index = 0; index < kRows * kVectors; ++index)
    sums[index] = job.adds ? Whole::load(place(index)) : splat(0);
  const float* b = job.b;
  const float* upcoming = job.upcoming;
  for (const float *a = job.a + first_row * a_stride, *end = a + job.depth; a < end;
       ++a, b += b_stride, upcoming += kVectors * kLanes) {
    Vec right[kVectors];
    HWY_UNROLL(2)
    for (int vector = 0; vector < kVectors; ++vector) {
      right[vector] = hn::Load(Floats(), b + vector * kLanes);
      if (kFetches && vector * kLanes % 16 == 0) __builtin_prefetch(upcoming + vector * kLanes);
    }
    HWY_UNROLL(6)
    for (int row = 0; row < kRows; ++row) {
      const Vec left = splat(a[row * a_stride]);
      HWY_UNROLL(2)
      for (int vector = 0; vector < kVectors; ++vector)
        sums[row * kVectors + vector] = hn::MulAdd(left, right[vector], sums[row * kVectors + vector]);
    }
  }
  HWY_UNROLL(12)
  for (int index = 0; index < kRows * kVectors; ++index) Whole::store(sums[index], place(index));
}

template <int kVectors, bool kFetches, int kRows = kMostRows>
HWY_INLINE void multiply_some_rows(const PageProduct& job, int64_t first_row, int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_some_rows<kVectors, kFetches, kRows - 1>(job, first_row, rows);
  }
  multiply_tile<kRows, kVectors, kFetches>(job, first_row);
}

template <int kVectors>
void multiply_rows(const PageProduct& job, int64_t rows) {
  multiply_some_rows<kVectors, true>(job, 0, rows);
  for (int64_t row = kMostRows; row < rows; row += kMostRows)
    multiply_some_rows<kVectors, false>(job, row, rows - row);
}

/// Turns one query's scores into weights, of which those that it does not see are 0.
HWY_INLINE void weigh_scores(const AttentionSpan& job, const Sight& sight, int64_t keys, float* scores,
                             float* statistics) {
  const int64_t padded = round_up(keys, kLanes);
  const int64_t first = std::clamp<int64_t>(sight.first - job.start, 0, keys);
  const int64_t end = std::clamp<int64_t>(sight.end - job.start, first, keys);
  if (job.softcap > 0 || sight.bias) {
    for_each_vector(end - first, [&](size_t i, auto io) HWY_ATTR {
      Vec score = io.load(scores + first + i);
      if (job.softcap > 0) score = hn::Mul(tanh(hn::Div(score, splat(job.softcap))), splat(job.softcap));
      if (sight.bias) score = hn::Add(score, io.load(sight.bias + job.start + first + i));
      io.store(score, scores + first + i);
    });
  }
  std::fill(scores, scores + first, -INFINITY);
  std::fill(scores + end, scores + padded, -INFINITY);
  Vec best = splat(-INFINITY);
  for (int64_t i = 0; i < padded; i += kLanes) best = hn::Max(best, Whole::load(scores + i));
  const float peak = hn::ReduceMax(Floats(), best);
  const Vec origin = splat(peak == -INFINITY ? 0 : peak);
  Vec total = splat(0);
  for (int64_t i = 0; i < padded; i += kLanes) {
    const Vec weight = exp_of_negative(hn::Sub(Whole::load(scores + i), origin));
    Whole::store(weight, scores + i);
    total = hn::Add(total, weight);
  }
  statistics[0] = peak;
  statistics[1] = hn::ReduceSum(Floats(), total);
}

}  // namespace

void attend_to_keys(const AttentionSpan& job) {
  const PageLayout layout = job.layout;
  const auto rows = std::ssize(job.sights);
  const int64_t keys = std::min(kSpanKeys, job.sights.back().end - job.start);
  const int64_t pages = divide_up(keys, kPagePositions);
  const auto keys_in = [&](int64_t page) {
    return job.pages[std::min<size_t>(job.start / kPagePositions + page, job.pages.size() - 1)] +
           job.head * layout.head_floats();
  };
  const auto values_in = [&](int64_t page) { return keys_in(page) + layout.key_floats(); };

  // A lone query waits for memory, so each page's keys or values are fetched in order while those before them
  // are read.
  for (int64_t key = 0; key < keys; key += 2 * kLanes) {
    const int64_t page = key / kPagePositions;
    const int64_t column = key % kPagePositions;
    multiply_rows<2>(
        {job.queries, layout.width, keys_in(page) + column, kPagePositions, layout.width, job.scores + key,
         kSpanKeys, false, (page + 1 < pages ? keys_in(page + 1) : values_in(0)) + column * layout.width},
        rows);
  }

  const int64_t stride = partial_floats(layout);
  for (int64_t row = 0; row < rows; ++row)
    weigh_scores(job, job.sights[row], keys, job.scores + row * kSpanKeys,
                 job.partials + row * stride + layout.value_stride());

  for (int64_t page = 0; page < pages; ++page) {
    const float* upcoming = page + 1 < pages ? values_in(page + 1) : keys_in(pages);
    for (int64_t column = 0; column < layout.width; column += 2 * kLanes) {
      const PageProduct values{job.scores + page * kPagePositions,
                               kSpanKeys,
                               values_in(page) + column,
                               layout.value_stride(),
                               std::min(kPagePositions, keys - page * kPagePositions),
                               job.partials + column,
                               stride,
                               page > 0,
                               upcoming + column * kPagePositions};
      // Only the widest vectors can reach past a row of values.
      if (kLanes < 16 || column + kLanes < layout.width)
        multiply_rows<2>(values, rows);
      else
        multiply_rows<1>(values, rows);
    }
  }
}

void merge_into_totals(const PageLayout& layout, int64_t count, const float* partials, float* totals) {
  const int64_t end = layout.value_stride();
  for (int64_t row = 0; row < count; ++row) {
    const float* partial = partials + row * partial_floats(layout);
    float* total = totals + row * partial_floats(layout);
    if (partial[end + 1] == 0) continue;
    const bool is_higher = partial[end] > total[end];
    const float lesser = std::exp(-std::abs(partial[end] - total[end]));
    const float kept = is_higher ? lesser : 1;
    const float added = is_higher ? 1 : lesser;
    for (int64_t i = 0; i < layout.width; i += kLanes) {
      Whole::store(
          hn::MulAdd(Whole::load(partial + i), splat(added), hn::Mul(Whole::load(total + i), splat(kept))),
          total + i);
    }
    total[end] = std::max(total[end], partial[end]);
    total[end + 1] = total[end + 1] * kept + partial[end + 1] * added;
  }
}

void rotate_head(const std::byte* cosines, const std::byte* sines, int64_t pairs, bool are_neighbours,
                 float* head) {
  constexpr int64_t kMostPairs = 64;
  for (int64_t done = 0; done < pairs; done += kMostPairs) {
    const int64_t count = std::min(kMostPairs, pairs - done);
    float angles[2][kMostPairs];
    std::memcpy(angles[0], cosines + done * sizeof(float), count * sizeof(float));
    std::memcpy(angles[1], sines + done * sizeof(float), count * sizeof(float));
    float parted[2][kMostPairs];
    float* first = are_neighbours ? parted[0] : head + done;
    float* second = are_neighbours ? parted[1] : head + pairs + done;
    float* neighbours = head + 2 * done;
    for (int64_t i = 0; are_neighbours && i < 2 * count; ++i) parted[i % 2][i / 2] = neighbours[i];
    for_each_vector(count, [&](size_t i, auto io) HWY_ATTR {
      const Vec cosine = io.load(angles[0] + i);
      const Vec sine = io.load(angles[1] + i);
      const Vec x = io.load(first + i);
      const Vec y = io.load(second + i);
      io.store(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), first + i);
      io.store(hn::MulAdd(x, sine, hn::Mul(y, cosine)), second + i);
    });
    for (int64_t i = 0; are_neighbours && i < 2 * count; ++i) neighbours[i] = parted[i % 2][i / 2];
  }
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(attend_to_keys);
HWY_EXPORT(merge_into_totals);
HWY_EXPORT(rotate_head);

void attend_span(const AttentionSpan& job) { HWY_DYNAMIC_DISPATCH(attend_to_keys)(job); }
void merge_partials(const PageLayout& layout, int64_t count, const float* partials, float* totals) {
  HWY_DYNAMIC_DISPATCH(merge_into_totals)(layout, count, partials, totals);
}
void rotate_pairs(const std::byte* cosines, const std::byte* sines, int64_t pairs, bool are_neighbours,
                  float* head) {
  HWY_DYNAMIC_DISPATCH(rotate_head)(cosines, sines, pairs, are_neighbours, head);
}

}  // namespace skewline::cpu
#endif
