#include "quantize/smoothing.h"

#include <cmath>

#include "base/memory.h"
#include "ops/operator_table.h"

namespace skewline::quantizer {
namespace {

constexpr int64_t kSampledChannels = 128;
constexpr float kMostDivisor = 256;
/// Over the median. Smaller weights would ask for a large divisor, and gain nothing from it.
constexpr double kLeastWeightSize = 0.25;
/// Smoothing may cost a Mul, so it must leave no more than this share of the noise.
constexpr double kMostNoiseLeft = 0.8;

/// Some channels of a weight, which stand for all.
struct Sample {
  explicit Sample(const Layer& layer) : is_blocked(layer.is_blocked), squares(layer.depth) {
    const WeightMatrix weight(layer);
    const int64_t stride = divide_up(layer.channels, kSampledChannels);
    for (int64_t channel = 0; channel < layer.channels; channel += stride) {
      std::vector<float>& row = channels.emplace_back(layer.depth);
      for (int64_t k = 0; k < layer.depth; ++k) {
        row[k] = weight(channel, k);
        squares[k] += static_cast<double>(row[k]) * row[k];
      }
    }
  }

  bool is_blocked;
  std::vector<std::vector<float>> channels;
  /// At each depth, over the channels.
  std::vector<double> squares;
};

/// The power of the noise in a layer's result over that of the result, if rounding errors are uniform and
/// channels independent.
double relative_noise(const Sample& sample, const ChannelRanges& input, std::span<const float> divisors) {
  const auto depth = std::ssize(divisors);
  const int64_t block = sample.is_blocked ? kBlockSize : depth;
  double noise = 0;
  for (int64_t first = 0; first < depth; first += block) {
    const int64_t end = std::min(first + block, depth);
    double power = 0;
    for (int64_t k = first; k < end; ++k) power += input.mean_square(k) / divisors[k] / divisors[k];
    for (const std::vector<float>& channel : sample.channels) {
      float low = 0;
      float high = 0;
      for (int64_t k = first; k < end; ++k) {
        low = std::min(low, channel[k] * divisors[k]);
        high = std::max(high, channel[k] * divisors[k]);
      }
      const double step = sample.is_blocked ? (high - low) / 15.0 : std::max(high, -low) / 127.0;
      noise += power * step * step;
    }
  }
  // Beside 4-bit weights, the rounding of the input is nothing.
  const auto [low, high] = input.extremes(divisors);
  const double step = sample.is_blocked ? 0 : (static_cast<double>(high) - low) / Grid::kSteps;
  double signal = 0;
  for (int64_t k = 0; k < depth; ++k) {
    noise += step * step * divisors[k] * divisors[k] * sample.squares[k];
    signal += input.mean_square(k) * sample.squares[k];
  }
  return signal > 0 ? noise / 12 / signal : 0;
}

/// Divides by the median, and raises what is then below `least`.
std::vector<double> relative_to_median(std::vector<double> sizes, double least) {
  std::vector<double> sorted = sizes;
  std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
  const double median = sorted[sorted.size() / 2];
  for (double& size : sizes) size = median > 0 ? std::max(size / median, least) : 1;
  return sizes;
}

/// The inputs of a node that its result is proportional to, channel by channel.
std::vector<size_t> proportional_slots(const Node& node) {
  if (node.domain == kMicrosoftDomain) {
    if (node.type == "SkipLayerNormalization") return {2, 3};
    if (node.type == "SkipSimplifiedLayerNormalization") return {2};
  }
  if (node.is("LayerNormalization")) return {1, 2};
  if (node.is("RMSNormalization") || (node.domain.empty() && node.type == "SimplifiedLayerNormalization"))
    return {1};
  if (node.is("Add")) return {0, 1};
  if (node.is("Mul")) return {node.input(0)->is_constant() ? size_t{0} : size_t{1}};
  return {};
}

/// The reads of constants that must be divided so that `value` is, or nothing if there are no such.
std::optional<std::vector<Use>> factors_of(const Value* value, int64_t channels, bool may_be_sum) {
  Node* node = value->producer();
  if (!node || node->output() != value || (node->is("Add") && !may_be_sum)) return std::nullopt;
  std::vector<Use> factors;
  for (const size_t slot : proportional_slots(*node)) {
    const Value* input = node->input(slot);
    if (!input) continue;
    if (input->is_constant()) {
      if (input->dtype != DType::Float32 || input->tensor.shape() != Sizes{channels}) return std::nullopt;
      factors.push_back({node, slot});
      continue;
    }
    const auto inner =
        node->is("Add") && input->sole_user() ? factors_of(input, channels, false) : std::nullopt;
    if (!inner) return std::nullopt;
    factors.insert(factors.end(), inner->begin(), inner->end());
  }
  return factors.empty() ? std::nullopt : std::optional(factors);
}

}  // namespace

std::vector<float> choose_divisors(std::span<const Layer* const> layers, const ChannelRanges& input) {
  const size_t depth = input.low.size();
  std::vector<Sample> samples;
  for (const Layer* layer : layers) samples.emplace_back(*layer);
  std::vector<double> input_sizes(depth);
  std::vector<double> weight_sizes(depth);
  for (size_t k = 0; k < depth; ++k) {
    input_sizes[k] =
        layers.front()->is_blocked ? std::sqrt(input.mean_square(k)) : std::max(input.high[k], -input.low[k]);
    for (const Sample& sample : samples) weight_sizes[k] += sample.squares[k];
    weight_sizes[k] = std::sqrt(weight_sizes[k]);
  }
  // A channel that was quiet in these requests may be loud in others, so none is made louder than the
  // typical.
  input_sizes = relative_to_median(std::move(input_sizes), 1);
  weight_sizes = relative_to_median(std::move(weight_sizes), kLeastWeightSize);

  const auto noise_with = [&](std::span<const float> divisors) {
    double noise = 0;
    for (const Sample& sample : samples) noise += relative_noise(sample, input, divisors);
    return noise;
  };
  std::vector<float> divisors(depth, 1);
  std::vector<float> best;
  double least = kMostNoiseLeft * noise_with(divisors);
  for (const double strength : {0.2, 0.35, 0.5, 0.65, 0.8}) {
    for (size_t k = 0; k < depth; ++k) {
      divisors[k] = std::clamp(static_cast<float>(std::pow(input_sizes[k] / weight_sizes[k], strength)),
                               1 / kMostDivisor, kMostDivisor);
    }
    if (const double noise = noise_with(divisors); noise < least) {
      least = noise;
      best = divisors;
    }
  }
  return best;
}

bool fold_divisors(Value* value, std::span<const float> divisors) {
  const auto factors = factors_of(value, std::ssize(divisors), true);
  if (!factors) return false;
  for (const auto [node, slot] : *factors) {
    const Value& factor = *node->input(slot);
    Tensor divided = factor.tensor.clone();
    std::ranges::transform(divided.data<float>(), divisors, divided.mutable_data<float>().begin(),
                           std::divides());
    Value* constant = node->graph().add_constant(divided, factor.name);
    constant->is_initializer = true;
    node->set_input(slot, constant);
  }
  return true;
}

}  // namespace skewline::quantizer
