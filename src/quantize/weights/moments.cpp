#include "quantize/weights/moments.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/vector/gemm.h"
#include "base/memory.h"
#include "ir/tensor_storage.h"
#include "ops/windows.h"

namespace skewline::quantizer {
namespace {

constexpr int64_t kMostSpan = 2048;
constexpr int64_t kPendingRows = 256;
/// More rows than this, for each element of a span, tell little more.
constexpr int64_t kRowsPerElement = 16;
constexpr int64_t kLeastRows = 4096;

/// Adds the upper triangle of rows' * rows to `sums`, and some of the lower.
void add_products(const cpu::MatrixView& rows, float* sums, int64_t sums_stride) {
  const int64_t size = rows.columns;
  const int64_t strip = 2 * cpu::panel_width();
  const Buffer panels(rows.rows * round_up(size, cpu::panel_width()) * sizeof(float));
  cpu::pack_panels(rows, panels.as<float>());
  std::vector<float> turned(std::min(strip, size) * rows.rows);
  std::vector<float> product(std::min(strip, size) * size);
  for (int64_t first = 0; first < size; first += strip) {
    const int64_t count = std::min(strip, size - first);
    cpu::transpose_matrix(reinterpret_cast<const float*>(rows.data) + first, rows.row_stride, rows.rows,
                          count, turned.data(), rows.rows);
    cpu::gemm({.a = turned.data(),
               .a_stride = rows.rows,
               .panels = panels.as<float>() + first * rows.rows,
               .c = product.data() + first,
               .c_stride = size,
               .rows = count,
               .columns = size - first,
               .depth = rows.rows});
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = first; j < size; ++j) sums[(first + i) * sums_stride + j] += product[i * size + j];
    }
  }
}

/// Where each tap of one window lies in a channel of the input, or -1 in the padding.
void locate_taps(const std::vector<WindowAxis>& axes, int64_t position, std::vector<int64_t>& offsets) {
  std::ranges::fill(offsets, 0);
  int64_t stride = 1;
  int64_t inner_taps = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const int64_t size = axis->input.value();
    const int64_t start = position % axis->output.value() * axis->stride - axis->pad_before.value();
    for (int64_t tap = 0; tap < std::ssize(offsets); ++tap) {
      const int64_t at = start + tap / inner_taps % axis->kernel * axis->dilation;
      offsets[tap] = offsets[tap] < 0 || at < 0 || at >= size ? -1 : offsets[tap] + at * stride;
    }
    position /= axis->output.value();
    stride *= size;
    inner_taps *= axis->kernel;
  }
}

/// The share of the correlations' power that chance alone would give `count` rows, as Ledoit and Wolf reckon.
double share_of_chance(const std::vector<float>& covariances, int64_t size, int64_t count) {
  std::vector<float> inverses(size);
  for (int64_t i = 0; i < size; ++i)
    inverses[i] = covariances[i * size + i] > 1e-30F ? 1 / std::sqrt(covariances[i * size + i]) : 0;
  double power = 0;
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = i + 1; j < size; ++j) {
      const float correlation = covariances[i * size + j] * inverses[i] * inverses[j];
      power += std::min(correlation * correlation, 1.0F);
    }
  }
  const auto live = static_cast<double>(size - std::ranges::count(inverses, 0.0F));
  return power > 0 ? live * (live - 1) / 2 / static_cast<double>(count) / power : 1;
}

}  // namespace

Moments::Moments(const Layer& layer, std::span<const float> divisors, int64_t requests)
    : layer_(layer),
      divisors_(divisors),
      width_(layer.groups() * layer.depth),
      span_(span_of(layer)),
      rows_per_request_(divide_up(std::max(kLeastRows, kRowsPerElement * span_), requests)),
      sums_(width_) {}

int64_t Moments::span_of(const Layer& layer) {
  return round_up(divide_up(layer.depth, divide_up(layer.depth, kMostSpan)), kBlockSize);
}

size_t Moments::bytes_for(const Layer& layer) {
  return layer.groups() * layer.depth * (span_of(layer) + kPendingRows) * sizeof(float);
}

void Moments::add(const Reader& reader, const Tensor& input) {
  if (input.size() == 0) return;
  if (reader.role == Role::Convolution) {
    add_windows(*reader.node, input);
    return;
  }
  const float* rows = input.data<float>().data();
  sample(input.size() / width_, [&](int64_t index) {
    float* row = next_row();
    std::copy_n(rows + index * width_, width_, row);
    for (size_t k = 0; k < divisors_.size(); ++k) row[k] /= divisors_[k];
  });
}

void Moments::add_windows(const Node& convolution, const Tensor& input) {
  const Facts data{{DType::Float32, shape_from(input.shape())}};
  const std::vector<WindowAxis> axes = window_axes(OpView(convolution, {&data, convolution.input(1)}));
  const int64_t channels = input.shape()[1];
  const int64_t plane = input.size() / input.shape()[0] / channels;
  int64_t positions = 1;
  for (const WindowAxis& axis : axes) positions *= axis.output.value();
  std::vector<int64_t> offsets(width_ / channels);
  sample(input.shape()[0] * positions, [&](int64_t index) {
    locate_taps(axes, index % positions, offsets);
    const float* elements = input.data<float>().data() + index / positions * channels * plane;
    float* row = next_row();
    for (int64_t channel = 0; channel < channels; ++channel, elements += plane) {
      const float factor = divisors_.empty() ? 1 : 1 / divisors_[channel];
      for (const int64_t offset : offsets) *row++ = offset < 0 ? 0 : elements[offset] * factor;
    }
  });
}

// One from each of equal runs, and not at a fixed step, which could follow a column of a picture.
void Moments::sample(int64_t rows, FunctionRef<void(int64_t)> visit) {
  rows_seen_ += rows;
  const int64_t count = std::min(rows, rows_per_request_);
  for (int64_t index = 0; index < count; ++index) {
    const int64_t first = rows * index / count;
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    visit(first + static_cast<int64_t>(random_ >> 33) % (rows * (index + 1) / count - first));
  }
}

float* Moments::next_row() {
  if (std::ssize(pending_) == kPendingRows * width_) flush();
  ++count_;
  pending_.resize(pending_.size() + width_);
  return pending_.data() + pending_.size() - width_;
}

void Moments::flush() {
  if (pending_.empty()) return;
  const int64_t rows = std::ssize(pending_) / width_;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < width_; ++k) sums_[k] += pending_[row * width_ + k];
  }
  products_.resize(width_ * span_);
  for (int64_t group = 0; group < width_; group += layer_.depth) {
    for (int64_t first = 0; first < layer_.depth; first += span_) {
      add_products({reinterpret_cast<const std::byte*>(pending_.data() + group + first), rows,
                    std::min(span_, layer_.depth - first), width_, 1},
                   products_.data() + (group + first) * span_, span_);
    }
  }
  pending_.clear();
}

std::vector<float> Moments::mean(int64_t group) const {
  std::vector<float> means(layer_.depth);
  for (int64_t k = 0; k < layer_.depth; ++k)
    means[k] = static_cast<float>(sums_[group * layer_.depth + k] / static_cast<double>(count_));
  return means;
}

std::vector<float> Moments::second_moments(int64_t group, int64_t first) const {
  constexpr double kLeastShrinkage = 0.05;
  /// Every channel is given the typical variance for this many rows, in case it has only been quiet so far.
  constexpr double kImaginedRows = 8;
  /// It keeps the matrix positive in float32.
  constexpr float kDamping = 1.001F;

  const int64_t size = std::min(span_, layer_.depth - first);
  // A bias makes up for errors in the mean, as far as the mean of these requests is that of others.
  const float mean_share = layer_.corrects_bias() ? 0.1F : 1;
  const std::vector<float> all_means = mean(group);
  const float* means = all_means.data() + first;
  const float* products = products_.data() + (group * layer_.depth + first) * span_;
  const float share = 1 / static_cast<float>(count_);
  std::vector<float> matrix(size * size);
  std::vector<float> variances(size);
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = i; j < size; ++j)
      matrix[i * size + j] = products[i * span_ + j] * share - means[i] * means[j];
    variances[i] = std::max(matrix[i * size + i], 0.0F);
  }
  const auto kept =
      static_cast<float>(1 - std::clamp(share_of_chance(matrix, size, count_), kLeastShrinkage, 1.0));
  std::vector<float> sorted = variances;
  std::ranges::sort(sorted);
  const auto floor =
      static_cast<float>(sorted[size / 2] * (0.01 + kImaginedRows * share) + 1e-6 * sorted.back());
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = i + 1; j < size; ++j)
      matrix[i * size + j] = kept * matrix[i * size + j] + mean_share * means[i] * means[j];
    matrix[i * size + i] = kDamping * (variances[i] + floor + mean_share * means[i] * means[i]);
  }
  return matrix;
}

}  // namespace skewline::quantizer
