#pragma once

#include "quantize/layers.h"

namespace skewline::quantizer {

/// The mean and the second moments of the rows that a layer multiplies by its weight. A convolution's rows
/// are its windows, and each of its groups has its own. Moments are kept only within spans of the depth,
/// which bounds their size.
class Moments {
 public:
  /// `divisors` are those of the input's channels, or empty. They and the layer must outlive this.
  Moments(const Layer& layer, std::span<const float> divisors, int64_t requests);

  /// What the moments of this layer take at most.
  static size_t bytes_for(const Layer& layer);
  /// A multiple of the block size. The last span may be shorter.
  static int64_t span_of(const Layer& layer);

  /// Takes a sample of the rows of what `reader` got in one request.
  void add(const Reader& reader, const Tensor& input);

  /// All that were offered, sampled or not.
  int64_t rows_seen() const { return rows_seen_; }
  /// Call it after the last `add`, and before the next two.
  void finish() { flush(); }

  std::vector<float> mean(int64_t group) const;
  /// The upper triangle of E[x x'] for the span that starts at `first`. It is shrunk towards independent
  /// channels, by more for fewer rows, so that rounding does not fit the accidents of the sample.
  std::vector<float> second_moments(int64_t group, int64_t first) const;

 private:
  void add_windows(const Node& convolution, const Tensor& input);
  /// Calls `visit` for a sample of the numbers below `rows`.
  void sample(int64_t rows, FunctionRef<void(int64_t)> visit);
  float* next_row();
  void flush();

  const Layer& layer_;
  std::span<const float> divisors_;
  int64_t width_;
  int64_t span_;
  int64_t rows_per_request_;
  uint64_t random_ = 1;
  int64_t rows_seen_ = 0;
  int64_t count_ = 0;
  /// Rows that wait until there are enough for a product.
  std::vector<float> pending_;
  std::vector<double> sums_;
  /// Row k of a group holds the sums of x[k] times the elements of its span.
  std::vector<float> products_;
};

}  // namespace skewline::quantizer
