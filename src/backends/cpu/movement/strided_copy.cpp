#include "backends/cpu/movement/strided_copy.h"

#include <cstring>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {
namespace {

/// Rows that are copied together, so that a transposition uses all of each cache line that it reads.
constexpr int64_t kRowsAtOnce = 16;
/// Longer rows are cut, so that threads can share a plane of few, and a batch stays in the cache.
constexpr int64_t kLongestRow = 8192;

/// Calls `visit` with the width as a constant, so that memcpy becomes a move.
template <class Visit>
void with_width(size_t width, Visit visit) {
  switch (width) {
    case 1:
      return visit(std::integral_constant<size_t, 1>());
    case 2:
      return visit(std::integral_constant<size_t, 2>());
    case 4:
      return visit(std::integral_constant<size_t, 4>());
    case 8:
      return visit(std::integral_constant<size_t, 8>());
    default:
      return visit(width);
  }
}

}  // namespace

void fill_elements(std::byte* out, const std::byte* element, size_t width, size_t count) {
  with_width(width, [&](auto bytes) {
    std::array<std::byte, 16> value{};
    for (size_t at = 0; at < value.size(); at += bytes) std::memcpy(&value[at], element, bytes);
    std::byte* const end = out + count * bytes;
    std::byte* next = out;
    for (; end - next >= 2 * std::ssize(value); next += 2 * value.size()) {
      std::memcpy(next, value.data(), value.size());
      std::memcpy(next + value.size(), value.data(), value.size());
    }
    for (; next < end; next += bytes) std::memcpy(next, value.data(), bytes);
  });
}

StridedCopy::StridedCopy(const Sizes& sizes, const StridedLayout& from, const StridedLayout& to, size_t width)
    : from_offset_(from.offset * static_cast<int64_t>(width)),
      to_offset_(to.offset * static_cast<int64_t>(width)),
      width_(static_cast<int64_t>(width)) {
  for (size_t index = sizes.size(); index-- > 0;) {
    if (sizes[index] <= 1) continue;
    const Axis axis{sizes[index], from.strides[index] * width_, to.strides[index] * width_};
    const bool continues = !axes_.empty() && axis.from == axes_.back().from * axes_.back().size &&
                           axis.to == axes_.back().to * axes_.back().size;
    if (continues)
      axes_.back().size *= axis.size;
    else
      axes_.push_back(axis);
  }
  while (axes_.size() < 2) axes_.push_back({1, width_, width_});
  // In a transposition, the plane is that of the two axes which are dense on either side.
  const auto dense = std::ranges::find(axes_, width_, &Axis::from);
  if (dense != axes_.begin() && dense != axes_.end() && dense->size > 1)
    std::iter_swap(axes_.begin() + 1, dense);
  // Short rows go in larger batches, so that finding a batch does not cost more than copying it.
  batch_rows_ = round_up(std::max(kRowsAtOnce, 1024 / axes_[0].size), kRowsAtOnce);
  batches_ = volume(sizes, 0) / (axes_[0].size * axes_[1].size) * divide_up(axes_[1].size, batch_rows_) *
             divide_up(axes_[0].size, kLongestRow);
}

void StridedCopy::copy_plane(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const {
  const Axis column{columns, axes_[0].from, axes_[0].to};
  const Axis row = axes_[1];
  if (column.to == width_ && (column.from == width_ || column.from == 0)) {
    for (int64_t r = 0; r < rows; ++r) {
      if (column.from == 0)
        fill_elements(to + r * row.to, from + r * row.from, width_, column.size);
      else
        std::memcpy(to + r * row.to, from + r * row.from, column.size * width_);
    }
    return;
  }
  // Its bits are only moved, so any element of four bytes can pass for a float.
  if (width_ == sizeof(float) && column.to == width_ && row.from == width_) {
    return transpose_matrix(reinterpret_cast<const float*>(from), column.from / width_, column.size, rows,
                            reinterpret_cast<float*>(to), row.to / width_);
  }
  constexpr int64_t kColumnsAtOnce = 64;
  constexpr int64_t kFewColumns = 4;
  // Stores of bytes would make the compiler read references again.
  with_width(width_, [=](auto bytes) {
    // An image's three channels are too few for an inner loop.
    for (int64_t c = 0; column.size <= kFewColumns && c < column.size; ++c) {
      for (int64_t r = 0; r < rows; ++r)
        std::memcpy(to + r * row.to + c * column.to, from + r * row.from + c * column.from, bytes);
    }
    if (column.size <= kFewColumns) return;
    for (int64_t first = 0; first < column.size; first += kColumnsAtOnce) {
      const int64_t end = std::min(column.size, first + kColumnsAtOnce);
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t c = first; c < end; ++c)
          std::memcpy(to + r * row.to + c * column.to, from + r * row.from + c * column.from, bytes);
      }
    }
  });
}

void StridedCopy::copy_batches(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const {
  const int64_t per_row = divide_up(axes_[0].size, kLongestRow);
  const int64_t per_plane = divide_up(axes_[1].size, batch_rows_) * per_row;
  for (int64_t batch = begin; batch < end; ++batch) {
    const int64_t row = batch % per_plane / per_row * batch_rows_;
    const int64_t column = batch % per_row * kLongestRow;
    int64_t read = from_offset_ + row * axes_[1].from + column * axes_[0].from;
    int64_t written = to_offset_ + row * axes_[1].to + column * axes_[0].to;
    int64_t plane = batch / per_plane;
    for (const Axis& axis : std::span(axes_).subspan(2)) {
      read += plane % axis.size * axis.from;
      written += plane % axis.size * axis.to;
      plane /= axis.size;
    }
    copy_plane(from + read, to + written, std::min(batch_rows_, axes_[1].size - row),
               std::min(kLongestRow, axes_[0].size - column));
  }
}

void StridedCopy::run(const std::byte* from, std::byte* to, ThreadPool& pool) const {
  pool.run_ranges(batches_,
                  rows_per_task(std::min(kLongestRow, axes_[0].size) * std::min(batch_rows_, axes_[1].size)),
                  [&](int64_t begin, int64_t end, int) { copy_batches(from, to, begin, end); });
}

void StridedCopy::run_part(const std::byte* from, std::byte* to, int64_t part, int64_t parts) const {
  copy_batches(from, to, batches_ * part / parts, batches_ * (part + 1) / parts);
}

}  // namespace skewline::cpu
