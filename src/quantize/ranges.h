#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace skewline::quantizer {

/// The 256 values that an activation can take: (code - zero) * scale.
struct Grid {
  static constexpr int kSteps = 255;

  float scale = 1;
  uint8_t zero = 0;

  /// The interval holds 0, which the grid then has exactly.
  static Grid over(double low, double high);
  float low() const { return static_cast<float>(-zero) * scale; }
  float high() const { return static_cast<float>(kSteps - zero) * scale; }
};

/// The extremes of each channel of an activation. Its elements lie as [rows, channels, plane].
struct ChannelRanges {
  explicit ChannelRanges(int64_t channels = 1)
      : low(channels), high(channels), sums(channels), squares(channels) {}

  void add(std::span<const float> elements, int64_t plane_size);
  double mean_square(size_t channel) const {
    return rows == 0 ? 0 : squares[channel] / static_cast<double>(rows);
  }
  /// Over all channels, each divided by its entry of `divisors` unless that is empty.
  std::pair<float, float> extremes(std::span<const float> divisors) const;

  /// These two include 0.
  std::vector<float> low;
  std::vector<float> high;
  /// Over the rows, of the greatest magnitude in the channel's plane.
  std::vector<double> sums;
  std::vector<double> squares;
  int64_t rows = 0;
  /// The largest so far.
  int64_t plane = 0;
};

/// How the elements of an activation are spread between its extremes.
class Histogram {
 public:
  /// `divisors` are as for `ChannelRanges::extremes`, and must outlive this.
  Histogram(const ChannelRanges& ranges, std::span<const float> divisors);

  void add(std::span<const float> elements, int64_t plane_size);

  /// The grid with the least squared error, from rounding and from clipping together.
  Grid best_grid() const;

 private:
  std::span<const float> divisors_;
  float low_;
  float high_;
  /// Zeros are left out, since every grid has them.
  std::vector<int64_t> counts_;
};

}  // namespace skewline::quantizer
