#include "quantize/ranges.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace skewline::quantizer {
namespace {

constexpr int64_t kBins = 2048;
/// An end of the range is tried at this many places, each a little nearer to 0.
constexpr int kCandidates = 160;
constexpr double kShrink = 0.98;
/// A narrower range would make scales that underflow when they are multiplied.
constexpr double kLeastRange = 1e-15;

/// With 0, and without the branches of std::minmax_element.
std::pair<float, float> extremes_of(std::span<const float> elements) {
  float least = 0;
  float most = 0;
  for (const float x : elements) {
    least = std::min(least, x);
    most = std::max(most, x);
  }
  return {least, most};
}

}  // namespace

Grid Grid::over(double low, double high) {
  if (high - low < kLeastRange) return {.scale = 1.0F / kSteps};
  const double scale = (high - low) / kSteps;
  return {static_cast<float>(scale), static_cast<uint8_t>(std::lround(-low / scale))};
}

void ChannelRanges::add(std::span<const float> elements, int64_t plane_size) {
  plane = std::max(plane, plane_size);
  for (; !elements.empty(); ++rows) {
    for (size_t channel = 0; channel < low.size(); ++channel, elements = elements.subspan(plane_size)) {
      const auto [least, most] = extremes_of(elements.first(plane_size));
      low[channel] = std::min(low[channel], least);
      high[channel] = std::max(high[channel], most);
      const double peak = std::max(most, -least);
      sums[channel] += peak;
      squares[channel] += peak * peak;
    }
  }
}

std::pair<float, float> ChannelRanges::extremes(std::span<const float> divisors) const {
  float least = 0;
  float most = 0;
  for (size_t channel = 0; channel < low.size(); ++channel) {
    const float divisor = divisors.empty() ? 1 : divisors[channel];
    least = std::min(least, low[channel] / divisor);
    most = std::max(most, high[channel] / divisor);
  }
  return {least, most};
}

Histogram::Histogram(const ChannelRanges& ranges, std::span<const float> divisors)
    : divisors_(divisors),
      low_(ranges.extremes(divisors).first),
      high_(ranges.extremes(divisors).second),
      counts_(kBins) {}

void Histogram::add(std::span<const float> elements, int64_t plane_size) {
  const double per_unit = kBins / std::max(static_cast<double>(high_) - low_, kLeastRange);
  for (size_t channel = 0; !elements.empty(); ++channel, elements = elements.subspan(plane_size)) {
    if (channel == divisors_.size()) channel = 0;
    const float divisor = divisors_.empty() ? 1 : divisors_[channel];
    for (const float element : elements.first(plane_size)) {
      const float x = element / divisor;
      const double bin = std::clamp((static_cast<double>(x) - low_) * per_unit, 0.0, kBins - 1.0);
      counts_[static_cast<int64_t>(bin)] += x != 0 ? 1 : 0;
    }
  }
}

Grid Histogram::best_grid() const {
  const double width = (static_cast<double>(high_) - low_) / kBins;
  const auto error_of = [&](const Grid& grid) {
    const double rounding = static_cast<double>(grid.scale) * grid.scale / 12;
    double error = 0;
    for (int64_t bin = 0; bin < kBins; ++bin) {
      const double x = low_ + (static_cast<double>(bin) + 0.5) * width;
      const double clipped = std::max({0.0, grid.low() - x, x - grid.high()});
      error += static_cast<double>(counts_[bin]) * (rounding + clipped * clipped);
    }
    return error;
  };
  const std::array<double, 2> widest{low_, high_};
  std::array best = widest;
  double least = error_of(Grid::over(best[0], best[1]));
  for (const size_t end : {1, 0, 1}) {
    std::array ends = best;
    ends[end] = widest[end];
    for (int candidate = 0; candidate < kCandidates && widest[end] != 0; ++candidate, ends[end] *= kShrink) {
      if (const double error = error_of(Grid::over(ends[0], ends[1])); error < least) {
        least = error;
        best = ends;
      }
    }
  }
  return Grid::over(best[0], best[1]);
}

}  // namespace skewline::quantizer
