#include "quantize/weights/feedback.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/vector/gemm.h"
#include "base/memory.h"
#include "quantize/layers.h"

namespace skewline::quantizer {
namespace {

/// Finishes rows [first, end) of a Cholesky factor, from which the earlier rows have been taken already.
void factor_rows(float* matrix, int64_t size, int64_t first, int64_t end) {
  constexpr float kLeastPivot = 1e-5F;
  for (int64_t k = first; k < end; ++k) {
    float* row = matrix + k * size;
    // Rounding may leave a pivot with nothing. The row then passes no error on.
    if (!(row[k] >= kLeastPivot)) {
      std::fill(row + k, row + size, 0.0F);
      row[k] = kLeastPivot;
    }
    const float scale = 1 / std::sqrt(row[k]);
    for (int64_t j = k; j < size; ++j) row[j] *= scale;
    for (int64_t i = k + 1; i < end; ++i) {
      float* later = matrix + i * size;
      const float share = row[i];
      for (int64_t j = i; j < size; ++j) later[j] -= share * row[j];
    }
  }
}

/// Turns the upper triangle of a matrix with a unit diagonal into its Cholesky factor, a panel's width of
/// rows at a time. The finished rows are also kept in panels, from which `gemm` takes their share of the
/// next.
void cholesky(float* matrix, int64_t size) {
  const int64_t width = cpu::panel_width();
  const Buffer panels(size * round_up(size, width) * sizeof(float));
  std::vector<float> turned(width * size);
  std::vector<float> product(width * width);
  for (int64_t first = 0; first < size; first += width) {
    const int64_t rows = std::min(width, size - first);
    float* strip = matrix + first * size;
    if (first > 0) cpu::transpose_matrix(matrix + first, size, first, rows, turned.data(), first);
    for (int64_t column = first; first > 0 && column < size; column += width) {
      const int64_t columns = std::min(width, size - column);
      cpu::gemm({turned.data(), first, panels.as<float>() + column * size, product.data(), width, rows,
                 columns, first});
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) strip[i * size + column + j] -= product[i * width + j];
      }
    }
    factor_rows(matrix, size, first, first + rows);
    for (int64_t column = first + width; column < size; column += width) {
      cpu::pack_panels(
          {reinterpret_cast<const std::byte*>(strip + column), rows, std::min(width, size - column), size, 1},
          panels.as<float>() + column * size + first * width);
    }
  }
}

/// Sorts each run, and then the runs by their last and strongest position.
void sort_within_runs(Feedback& feedback, FunctionRef<float(int64_t)> power_of) {
  const std::vector<int64_t> unsorted = std::exchange(feedback.order, {});
  std::vector<std::vector<int64_t>> blocks;
  for (const Feedback::Run& run : std::exchange(feedback.runs, {}))
    std::ranges::stable_sort(blocks.emplace_back(unsorted.begin() + run.begin, unsorted.begin() + run.end),
                             {}, power_of);
  std::ranges::stable_sort(blocks, {},
                           [&](const std::vector<int64_t>& block) { return power_of(block.back()); });
  for (const std::vector<int64_t>& block : blocks) {
    feedback.runs.push_back({std::ssize(feedback.order), std::ssize(feedback.order) + std::ssize(block)});
    feedback.order.insert(feedback.order.end(), block.begin(), block.end());
  }
}

}  // namespace

Feedback::Feedback(int64_t size) : order(size), costs(size, 1), powers(size, 1) {
  std::iota(order.begin(), order.end(), 0);
  for (int64_t first = 0; first < size; first += kBlockSize)
    runs.push_back({first, std::min(first + kBlockSize, size)});
}

Feedback::Feedback(std::span<const float> moments, int64_t size, bool keeps_blocks) : Feedback(size) {
  const auto power_of = [&](int64_t k) { return moments[k * size + k]; };
  // An input that is all zeros, or whose squares overflow, tells nothing.
  if (!std::ranges::all_of(order, [&](int64_t k) { return std::isnormal(power_of(k)); })) return;
  if (keeps_blocks)
    sort_within_runs(*this, power_of);
  else
    std::ranges::stable_sort(order, {}, power_of);

  std::vector<float> inverse_roots(size);
  for (int64_t i = 0; i < size; ++i) {
    powers[i] = power_of(order[i]);
    inverse_roots[i] = 1 / std::sqrt(powers[i]);
  }
  factor.resize(size * size);
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = i; j < size; ++j) {
      const auto [row, column] = std::minmax(order[i], order[j]);
      factor[i * size + j] = moments[row * size + column] * inverse_roots[i] * inverse_roots[j];
    }
  }
  cholesky(factor.data(), size);
  for (int64_t i = 0; i < size; ++i) {
    const float pivot = factor[i * size + i] / inverse_roots[i];
    costs[i] = pivot * pivot;
    for (int64_t j = i; j < size; ++j) factor[i * size + j] /= inverse_roots[j] * pivot;
  }
}

}  // namespace skewline::quantizer
