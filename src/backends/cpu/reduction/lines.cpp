#include "backends/cpu/reduction/lines.h"

#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {

bool Lines::suit_columns() const {
  constexpr int64_t kLongestDense = 24;
  constexpr int64_t kLeastStride = 4;
  // A column is summed term by term, which would cost a longer one its precision.
  constexpr int64_t kLongest = 2048;
  return length > 0 && (stride == 1 ? length <= kLongestDense : stride >= kLeastStride && length <= kLongest);
}

void Lines::for_each_strip(const Frame& frame, const float* from, float* to,
                           FunctionRef<void(const Columns&, int64_t, float*)> visit) const {
  constexpr int64_t kWidth = Columns::kMostLines;
  const int64_t neighbours = stride == 1 ? count : stride;
  const int64_t strips = divide_up(neighbours, kWidth);
  const int64_t grain = rows_per_task(length * std::min(neighbours, kWidth));
  frame.pool().run_ranges(count / neighbours * strips, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t first = strip / strips * neighbours + strip % strips * kWidth;
      const int64_t lines = std::min(kWidth, neighbours - strip % strips * kWidth);
      const int64_t offset = start(first, length);
      if (stride > 1) {
        visit({from + offset, stride, length, lines}, first, to ? to + offset : nullptr);
        continue;
      }
      auto* turned = frame.device().scratch<float>(worker, length * kWidth);
      transpose_matrix(from + offset, length, lines, length, turned, kWidth);
      visit({turned, kWidth, length, lines}, first, turned);
      if (to) transpose_matrix(turned, kWidth, length, lines, to + offset, length);
    }
  });
}

}  // namespace skewline::cpu
