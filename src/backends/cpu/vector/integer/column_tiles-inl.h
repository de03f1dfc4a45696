// The loops of a ColumnTiles. Highway includes this once per target.
#if defined(SKEWLINE_VECTOR_COLUMN_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKEWLINE_VECTOR_COLUMN_TILES_INL_H
#undef SKEWLINE_VECTOR_COLUMN_TILES_INL_H
#else
#define SKEWLINE_VECTOR_COLUMN_TILES_INL_H
#endif

#include <hwy/highway.h>

#include "backends/cpu/vector/integer/integer_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Words = hn::ScalableTag<int32_t>;
using Quads = hn::Vec<Words>;
inline constexpr int64_t kLanes = hn::MaxLanes(Words());

/// One vector of columns and `kCount` segments, whose weights stay in registers while all pixels pass.
template <int kCount>
struct ColumnPass {
  static constexpr int kSegments = kCount;

  HWY_INLINE Quads weights(int index) const {
    return hn::Load(Words(),
                    reinterpret_cast<const int32_t*>(job.weights) + (first + index) * kStripColumns + column);
  }

  /// Calls add(sum, codes, index of the segment) for each pixel and segment.
  template <class Add>
  HWY_INLINE void run(Add add) const {
    const ColumnTiles tiles = job;
    int64_t offsets[kCount];
    HWY_UNROLL(3)
    for (int index = 0; index < kCount; ++index) offsets[index] = tiles.segments[first + index];
    int32_t* out = tiles.sums + column;
    const int32_t* earlier = first == 0 ? tiles.initial + column : out;
    const int64_t earlier_step = first == 0 ? 0 : kStripColumns;
    for (int64_t row = 0; row < tiles.rows; ++row) {
      const uint8_t* codes = tiles.codes + row * tiles.row_step + 4 * column;
      for (const int32_t* end = out + tiles.pixels * kStripColumns; out < end; out += kStripColumns) {
        Quads sum = hn::LoadU(Words(), earlier);
        HWY_UNROLL(3)
        for (int index = 0; index < kCount; ++index)
          add(sum, hn::Load(Words(), reinterpret_cast<const int32_t*>(codes + offsets[index])), index);
        hn::StoreU(sum, Words(), out);
        codes += tiles.pixel_step;
        earlier += earlier_step;
      }
    }
  }

  const ColumnTiles& job;
  int64_t first;
  int64_t column;
};

template <class Visit>
HWY_INLINE void for_each_pass(const ColumnTiles& job, Visit visit) {
  for (int64_t column = 0; column < job.columns; column += kLanes) {
    int64_t first = 0;
    for (; first + 3 <= std::ssize(job.segments); first += 3) visit(ColumnPass<3>{job, first, column});
    for (; first < std::ssize(job.segments); ++first) visit(ColumnPass<1>{job, first, column});
  }
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
