#include "backends/cpu/vector/columns.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/columns.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

/// A number for each line. Whole vectors of it may be touched, also past the last line.
class PerLine {
 public:
  HWY_INLINE PerLine(const Columns& columns, float start) {
    for (size_t line = 0; line < static_cast<size_t>(columns.lines); line += lanes()) set(line, splat(start));
  }

  HWY_INLINE Vec operator[](size_t line) const { return Whole::load(&numbers_[line]); }
  HWY_INLINE void set(size_t line, Vec value) { Whole::store(value, &numbers_[line]); }

  std::span<const float> first(size_t lines) const { return std::span(numbers_).first(lines); }

  template <class Function>
  HWY_INLINE void map(const Columns& columns, Function function) {
    for (size_t line = 0; line < static_cast<size_t>(columns.lines); line += lanes())
      set(line, function((*this)[line]));
  }

 private:
  HWY_ALIGN std::array<float, Columns::kMostLines> numbers_;
};

/// Calls body(line, offset, io). Memory is read in its own order, since steps that are powers of two would
/// make the elements of one line evict each other from the cache.
template <class Body>
HWY_INLINE void for_each_element(const Columns columns, Body body) {
  for (int64_t place = 0; place < columns.length; ++place) {
    for_each_vector(columns.lines, [&](size_t line, auto io) HWY_ATTR {
      body(line, place * columns.step + static_cast<int64_t>(line), io);
    });
  }
}

/// A NaN reaches the sums by itself.
HWY_INLINE void find_peaks(const Columns c, PerLine& peaks) {
  for_each_element(c, [&](size_t line, int64_t at, auto io)
                          HWY_ATTR { peaks.set(line, hn::Max(peaks[line], io.load(c.from + at))); });
}

}  // namespace

HWY_FLATTEN void softmax_across(const Columns& columns, float* to) {
  const Columns c = columns;
  PerLine peaks(c, -INFINITY);
  PerLine totals(c, 0);
  find_peaks(c, peaks);
  for_each_element(c, [&](size_t line, int64_t at, auto io) HWY_ATTR {
    const Vec weight = exp_of_negative(hn::Sub(io.load(c.from + at), peaks[line]));
    io.store(weight, to + at);
    totals.set(line, hn::Add(totals[line], weight));
  });
  totals.map(c, [](Vec total) HWY_ATTR { return hn::Div(splat(1), total); });
  for_each_element(c, [&](size_t line, int64_t at, auto io)
                          HWY_ATTR { io.store(hn::Mul(io.load(to + at), totals[line]), to + at); });
}

HWY_FLATTEN void log_softmax_across(const Columns& columns, float* to) {
  const Columns c = columns;
  PerLine peaks(c, -INFINITY);
  find_peaks(c, peaks);
  // The ones of the peaks are summed apart, so that they absorb no small term.
  PerLine ties(c, -1);
  PerLine offsets(c, 0);
  for_each_element(c, [&](size_t line, int64_t at, auto io) HWY_ATTR {
    const Vec x = hn::Sub(io.load(c.from + at), peaks[line]);
    const auto is_peak = hn::Eq(x, splat(0));
    ties.set(line, hn::Add(ties[line], hn::IfThenElseZero(is_peak, splat(1))));
    offsets.set(line, hn::Add(offsets[line], hn::IfThenZeroElse(is_peak, exp_of_negative(x))));
  });
  for (size_t line = 0; line < static_cast<size_t>(c.lines); line += lanes()) {
    const Vec rest = hn::Add(ties[line], offsets[line]);
    offsets.set(line, hn::IfThenElse(hn::IsNaN(rest), rest, hn::Log1p(Floats(), rest)));
  }
  for_each_element(c, [&](size_t line, int64_t at, auto io) HWY_ATTR {
    io.store(hn::Sub(hn::Sub(io.load(c.from + at), peaks[line]), offsets[line]), to + at);
  });
}

HWY_FLATTEN void place_largest_across(const Columns& columns, float sign, int64_t* places) {
  const Columns c = columns;
  PerLine best(c, -INFINITY);
  PerLine found(c, 0);
  for (int64_t place = 0; place < c.length; ++place) {
    for_each_vector(c.lines, [&](size_t line, auto io) HWY_ATTR {
      const Vec x = hn::Mul(io.load(c.from + place * c.step + line), splat(sign));
      const auto stays = hn::Or(hn::Le(x, best[line]), hn::IsNaN(best[line]));
      best.set(line, hn::IfThenElse(stays, best[line], x));
      found.set(line, hn::IfThenElse(stays, found[line], splat(static_cast<float>(place))));
    });
  }
  std::ranges::transform(found.first(c.lines), places,
                         [](float place) { return static_cast<int64_t>(place); });
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(softmax_across);
HWY_EXPORT(log_softmax_across);
HWY_EXPORT(place_largest_across);

void softmax_columns(const Columns& columns, float* to) { HWY_DYNAMIC_DISPATCH(softmax_across)(columns, to); }

void log_softmax_columns(const Columns& columns, float* to) {
  HWY_DYNAMIC_DISPATCH(log_softmax_across)(columns, to);
}

void place_largest_in_columns(const Columns& columns, float sign, int64_t* places) {
  HWY_DYNAMIC_DISPATCH(place_largest_across)(columns, sign, places);
}

}  // namespace skewline::cpu
#endif
