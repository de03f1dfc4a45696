#include "backends/cpu/vector/unpacked_gemm.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/unpacked_gemm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Adds to four rows of C, two vectors wide. A row past the last repeats it, and is not stored.
template <class T>
HWY_INLINE void add_tile(const UnpackedGemm& p, const T* a, const T* strip, int64_t depth, int64_t rows,
                         size_t width, T* c) {
  const hn::ScalableTag<T> tag;
  const size_t lanes = hn::Lanes(tag);
  auto low0 = hn::Zero(tag), low1 = low0, low2 = low0, low3 = low0;
  auto high0 = low0, high1 = low0, high2 = low0, high3 = low0;
  const auto row = [&](int64_t index) { return a + std::min(index, rows - 1) * p.depth; };
  const T *a1 = row(1), *a2 = row(2), *a3 = row(3);
  for (int64_t k = 0; k < depth; ++k, strip += 2 * lanes) {
    const auto left = hn::LoadU(tag, strip);
    const auto right = hn::LoadU(tag, strip + lanes);
    const auto add = [&](T factor, auto& low, auto& high) HWY_ATTR {
      low = hn::MulAdd(hn::Set(tag, factor), left, low);
      high = hn::MulAdd(hn::Set(tag, factor), right, high);
    };
    add(a[k], low0, high0);
    add(a1[k], low1, high1);
    add(a2[k], low2, high2);
    add(a3[k], low3, high3);
  }
  const auto store = [&](int64_t index, auto low, auto high) HWY_ATTR {
    if (index >= rows) return;
    T* out = c + index * p.columns;
    hn::StoreN(hn::Add(hn::LoadN(tag, out, width), low), tag, out, width);
    if (width > lanes)
      hn::StoreN(hn::Add(hn::LoadN(tag, out + lanes, width - lanes), high), tag, out + lanes, width - lanes);
  };
  store(0, low0, high0);
  store(1, low1, high1);
  store(2, low2, high2);
  store(3, low3, high3);
}

/// A strip of B is copied to where it stays in the first-level cache while all rows of A pass it.
template <class T>
void multiply_as(const UnpackedGemm& p) {
  constexpr int64_t kStripElements = 16384 / sizeof(T);
  constexpr int64_t kRows = 4;
  const auto strip_width = static_cast<int64_t>(2 * hn::Lanes(hn::ScalableTag<T>()));
  HWY_ALIGN T strip[kStripElements] = {};
  auto* c = static_cast<T*>(p.c);
  std::fill_n(c, p.rows * p.columns, 0);
  for (int64_t first = 0; first < p.depth; first += kStripElements / strip_width) {
    const int64_t depth = std::min(kStripElements / strip_width, p.depth - first);
    for (int64_t column = 0; column < p.columns; column += strip_width) {
      const int64_t width = std::min(strip_width, p.columns - column);
      for (int64_t k = 0; k < depth; ++k)
        std::copy_n(static_cast<const T*>(p.b) + (first + k) * p.columns + column, width,
                    strip + k * strip_width);
      for (int64_t row = 0; row < p.rows; row += kRows) {
        add_tile(p, static_cast<const T*>(p.a) + row * p.depth + first, strip, depth, p.rows - row, width,
                 c + row * p.columns + column);
      }
    }
  }
}

}  // namespace

void multiply_unpacked(const UnpackedGemm& product) {
  if (product.dtype == DType::Float64) return multiply_as<double>(product);
  // The bits of a product that wraps around do not depend on the signs.
  (bit_width(product.dtype) == 64 ? multiply_as<uint64_t> : multiply_as<uint32_t>)(product);
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(multiply_unpacked);

void unpacked_gemm(const UnpackedGemm& product) { HWY_DYNAMIC_DISPATCH(multiply_unpacked)(product); }

}  // namespace skewline::cpu
#endif
