#include "quantize/equalization.h"

#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "backends/cpu/elementwise/element_ops.h"

namespace skewline::quantizer {
namespace {

/// The deviation of the examples' peaks cannot be told from fewer.
constexpr int64_t kLeastExamples = 4;
constexpr float kLeastDivisor = 1.0F / 16;
/// Below 1, it leaves a quiet channel room to be louder in other requests.
constexpr double kStrength = 0.8;
/// With 8 bits, the error is least if about one element in this many is clipped.
constexpr double kElementsPerClipped = 20'000;

bool has_channels(const Value& value) { return value.rank() >= 2 && value.dim(1).is_constant(); }

bool is_one_pixel(const Value& value) {
  return std::ranges::all_of(std::span(*value.shape).subspan(2), [](const Dim& size) { return size == 1; });
}

/// Whether each channel of the node's result is proportional to the same channel of its inputs.
bool keeps_channels(const Node& node) {
  const Value& result = *node.output();
  const auto is_alike = [&](const Value* input) {
    return has_channels(*input) && has_channels(result) && input->dim(1) == result.dim(1);
  };
  if (node.is("Add")) {
    const Node* last = result_of(node)->producer();
    // The ranges of a single pixel do not limit the divisors, so it must not get those of a whole image.
    return !last->is("Clip") && std::ranges::all_of(node.inputs(), [&](const Value* input) {
      return is_alike(input) && input->rank() == result.rank() &&
             is_one_pixel(*input) == is_one_pixel(result);
    });
  }
  if (node.is("Flatten") || node.is("Reshape") || node.is("Squeeze")) {
    return is_alike(node.input(0)) && result.rank() == 2 && is_one_pixel(*node.input(0));
  }
  return (node.is("MaxPool") || node.is("AveragePool") || node.is("GlobalAveragePool") ||
          node.is("Resize")) &&
         is_alike(node.input(0));
}

/// No channel is amplified past the magnitude of the loudest. So a clamp cuts none, if its bounds are 0 or
/// the same on both sides.
bool may_amplify(const Reader& convolution) {
  const Node& last = *result_of(*convolution.node)->producer();
  const auto bounds = last.is("Conv") ? std::array{0.0F, 0.0F} : cpu::clamp_bounds(last);
  if (!convolution.bias.node || !bounds) return false;
  const auto [low, high] = *bounds;
  return low <= 0 && high >= 0 && (low == 0 || high == 0 || low == -high);
}

/// How far a channel reaches in other requests too. The peaks of its examples follow Gumbel's law, whose
/// scale is 0.78 of their deviation.
double reach_of(const ChannelRanges& ranges, size_t channel) {
  const double mean = ranges.sums[channel] / static_cast<double>(ranges.rows);
  const double deviation = std::sqrt(std::max(ranges.mean_square(channel) - mean * mean, 0.0));
  const double spread =
      std::max(0.78 * std::log(kElementsPerClipped / static_cast<double>(ranges.plane)), 1.0);
  return std::max<double>({mean + spread * deviation, ranges.high[channel], -ranges.low[channel]});
}

}  // namespace

std::vector<ChannelClass> find_channel_classes(const std::vector<HeldValue>& held,
                                               const std::vector<Layer>& layers) {
  std::unordered_map<const Node*, const Reader*> readers;
  for (const Layer& layer : layers) {
    if (!layer.is_kept() && layer.readers.size() == 1 && layer.readers[0].is_observable())
      readers[layer.readers[0].node] = layer.readers.data();
  }
  std::unordered_map<const Value*, size_t> indices;
  for (const HeldValue& each : held) indices.emplace(each.value, indices.size());
  std::vector<size_t> parents(held.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](size_t index) {
    while (parents[index] != index) index = parents[index] = parents[parents[index]];
    return index;
  };

  std::vector<bool> is_fit(held.size());
  for (size_t index = 0; index < held.size(); ++index) {
    const auto [value, maker, source] = held[index];
    is_fit[index] =
        has_channels(*value) && (maker->is("Conv") ? readers.contains(maker) && may_amplify(*readers[maker])
                                                   : keeps_channels(*maker));
    for (const Use& use : value->uses()) {
      if (readers.contains(use.node) && use.slot == 0 && (use.node->is("Conv") || value->rank() == 2))
        continue;
      const bool is_passed_on = use.node->output_count() == 1 && keeps_channels(*use.node) &&
                                (use.slot == 0 || use.node->is("Add")) &&
                                indices.contains(result_of(*use.node));
      if (is_passed_on)
        parents[root(indices[result_of(*use.node)])] = root(index);
      else
        is_fit[index] = false;
    }
  }

  std::map<size_t, ChannelClass> classes;
  for (size_t index = 0; index < held.size(); ++index) classes[root(index)].push_back(held[index].value);
  for (size_t index = 0; index < held.size(); ++index) {
    if (!is_fit[index]) classes.erase(root(index));
  }
  std::vector<ChannelClass> fit;
  for (auto& [first, values] : classes) fit.push_back(std::move(values));
  return fit;
}

std::vector<float> equalize(std::span<const ChannelRanges* const> ranges) {
  std::vector<float> divisors;
  for (const ChannelRanges* each : ranges) {
    const auto [low, high] = each->extremes({});
    // What a global pool leaves is bounded by its input.
    if (each->plane <= 1 || each->rows < kLeastExamples || high == low) continue;
    divisors.resize(each->low.size(), kLeastDivisor);
    for (size_t channel = 0; channel < divisors.size(); ++channel) {
      const double share = std::min(reach_of(*each, channel) / std::max(high, -low), 1.0);
      divisors[channel] = std::max(divisors[channel], static_cast<float>(std::pow(share, kStrength)));
    }
  }
  return divisors;
}

}  // namespace skewline::quantizer
