#include "quantize/weights/rounding.h"

#include <cmath>

#include "backends/cpu/vector/gemm.h"
#include "base/fail.h"
#include "base/memory.h"
#include "quantize/weights/feedback.h"
#include "quantize/weights/run_rounding.h"

namespace skewline::quantizer {
namespace {

/// Symmetric, so that a product needs no zero point for the weights.
constexpr float kMostInt8 = 127;
/// Two such codes times activations of 255 still fit 16 bits.
constexpr int kMostPairSum = 128;
/// Its product with an activation's scale must not underflow.
constexpr float kLeastChannelScale = 1e-15F;

Tensor zeroed(DType dtype, Sizes shape) {
  Tensor tensor(dtype, std::move(shape));
  std::ranges::fill(tensor.mutable_bytes(), std::byte{0});
  return tensor;
}

/// The depths whose products are added first, or none. Convolutions run with their channels last.
std::vector<std::array<int64_t, 2>> summed_pairs(const Layer& layer) {
  const bool is_convolution = layer.readers.front().role == Role::Convolution;
  const int64_t inputs = is_convolution ? layer.weight->tensor.shape()[1] : layer.depth;
  const auto depth_at = [&](int64_t place) {
    return place % inputs * (layer.depth / inputs) + place / inputs;
  };
  std::vector<std::array<int64_t, 2>> pairs;
  for (int64_t place = 0; layer.is_summed_in_pairs && place + 1 < layer.depth; place += 2)
    pairs.push_back({depth_at(place), depth_at(place + 1)});
  return pairs;
}

/// Rounds a weight a panel of channels at a time. The errors of a panel lie as `gemm` reads its right factor.
class Rounder {
 public:
  Rounder(const Layer& layer, const RoundingOptions& options)
      : layer_(layer),
        options_(options),
        weight_(layer),
        span_(Moments::span_of(layer)),
        blocks_(divide_up(layer.depth, kBlockSize)),
        weights_(span_ * width_),
        errors_(span_ * width_ * sizeof(float)) {
    if (!std::ranges::all_of(weight_.elements(), [](float x) { return std::isfinite(x); }))
      fail<ModelError>("a weight of layer '{}' is not finite; keep that layer", layer.name);
    result_.lost_means.resize(layer.channels);
    if (layer.is_blocked) {
      result_.codes = zeroed(DType::UInt8, {layer.channels, blocks_, kBlockSize * options.bits / 8});
      result_.scales = Tensor(DType::Float32, {layer.channels, blocks_});
      result_.zeros = zeroed(DType::UInt8, {layer.channels, divide_up<int64_t>(blocks_ * options.bits, 8)});
    } else {
      result_.codes = zeroed(DType::Int8, {layer.channels, layer.depth});
      result_.scales = Tensor::of({layer.channels}, channel_scales());
    }
  }

  Rounded round() {
    const Moments* moments = options_.moments;
    const int64_t channels = layer_.channels / groups_;
    for (int64_t group = 0; group < groups_; ++group) {
      means_ = moments ? moments->mean(group) : std::vector<float>(layer_.depth);
      for (int64_t first = 0; first < layer_.depth; first += span_) {
        const int64_t size = std::min(span_, layer_.depth - first);
        const Feedback feedback =
            moments ? Feedback(moments->second_moments(group, first), size, layer_.is_blocked)
                    : Feedback(size);
        for (int64_t channel = 0; channel < channels; channel += width_)
          round_panel({group, group * channels + channel, std::min(width_, channels - channel), first},
                      feedback);
      }
      for (int64_t channel = 0; channel < channels; ++channel) bound_pairs(group * channels + channel);
    }
    return std::move(result_);
  }

 private:
  struct Panel {
    int64_t group;
    int64_t channel;
    int64_t channels;
    /// Where its span starts.
    int64_t first;
  };

  /// That of the input channel which the weights of a group meet at this depth.
  float divisor(int64_t group, int64_t k) const {
    const auto inputs = std::ssize(options_.divisors);
    return inputs == 0 ? 1
                       : options_.divisors[(group * layer_.depth + k) / (groups_ * layer_.depth / inputs)];
  }

  std::vector<float> channel_scales() const {
    std::vector<float> scales(layer_.channels, kLeastChannelScale);
    const int64_t channels = layer_.channels / groups_;
    for (int64_t first = 0, end = 0; first < layer_.channels; first = end) {
      end = std::min(first + width_, (first / channels + 1) * channels);
      for (int64_t k = 0; k < layer_.depth; ++k) {
        const float factor = divisor(first / channels, k) / kMostInt8;
        for (int64_t channel = first; channel < end; ++channel)
          scales[channel] = std::max(scales[channel], std::abs(weight_(channel, k)) * factor);
      }
      for (const auto [k, next] : pairs_) {
        const float factor = divisor(first / channels, k) / kMostInt8;
        const float next_factor = divisor(first / channels, next) / kMostInt8;
        for (int64_t channel = first; channel < end; ++channel) {
          const float sum = weight_(channel, k) * factor + weight_(channel, next) * next_factor;
          scales[channel] = std::max(scales[channel], std::abs(sum));
        }
      }
    }
    for (size_t channel = 0; channel < options_.least_scales.size(); ++channel)
      scales[channel] = std::max(scales[channel], options_.least_scales[channel]);
    return scales;
  }

  /// The scale leaves room for each pair, but feedback may have taken a few past that.
  void bound_pairs(int64_t channel) {
    if (pairs_.empty()) return;
    int8_t* codes = result_.codes.mutable_data<int8_t>().data() + channel * layer_.depth;
    for (const auto [k, next] : pairs_) {
      const int sum = codes[k] + codes[next];
      const int excess = sum - std::clamp(sum, -kMostPairSum, kMostPairSum);
      if (excess == 0) continue;
      codes[k] = static_cast<int8_t>(codes[k] - excess);
      result_.lost_means[channel] +=
          means_[k] * static_cast<float>(excess) * result_.scales.data<float>()[channel];
    }
  }

  void load(const Panel& panel, const Feedback& feedback) {
    if (panel.channels < width_) std::ranges::fill(weights_, 0.0F);
    for (int64_t i = 0; i < std::ssize(feedback.order); ++i) {
      const int64_t k = panel.first + feedback.order[i];
      const float factor = divisor(panel.group, k);
      double squares = 0;
      for (int64_t lane = 0; lane < panel.channels; ++lane) {
        const float weight = weights_[i * width_ + lane] = weight_(panel.channel + lane, k) * factor;
        squares += static_cast<double>(weight) * weight;
      }
      result_.gain += squares;
      result_.signal += squares * feedback.powers[i];
    }
    std::ranges::fill(losses_, 0.0F);
    std::ranges::fill(scales_, 1.0F);
    if (!layer_.is_blocked)
      std::ranges::copy(result_.scales.data<float>().subspan(panel.channel, panel.channels), scales_.begin());
  }

  void round_panel(const Panel& panel, const Feedback& feedback) {
    load(panel, feedback);
    const auto size = std::ssize(feedback.order);
    for (auto run = feedback.runs.rbegin(); run != feedback.runs.rend(); ++run) {
      const int64_t positions = run->end - run->begin;
      const float* weights = weights_.data() + run->begin * width_;
      const float* rows = feedback.factor.empty() ? nullptr : feedback.factor.data() + run->begin * size;
      const bool has_feedback = rows && run->end < size;
      if (has_feedback) {
        cpu::gemm({rows + run->end,
                   size,
                   errors_.as<float>() + run->end * width_,
                   targets_.data(),
                   width_,
                   positions,
                   width_,
                   size - run->end,
                   {.residual = weights}});
      }
      round_run({.positions = positions,
                 .width = width_,
                 .weights = weights,
                 .targets = has_feedback ? targets_.data() : weights,
                 .factor = rows ? rows + run->begin : nullptr,
                 .factor_stride = size,
                 .costs = feedback.costs.data() + run->begin,
                 .least_code = layer_.is_blocked ? 0 : -kMostInt8,
                 .most_code = layer_.is_blocked ? static_cast<float>((1 << options_.bits) - 1) : kMostInt8,
                 .choice = layer_.is_blocked           ? Choice::Grid
                           : layer_.depth == positions ? Choice::Scale
                                                       : Choice::None,
                 .scales = scales_.data(),
                 .zeros = zeros_.data(),
                 .codes = codes_.data(),
                 .errors = errors_.as<float>() + run->begin * width_,
                 .losses = losses_.data()});
      store(panel, std::span(feedback.order).subspan(run->begin, positions));
    }
    for (int64_t i = 0; i < size; ++i) {
      const float mean = means_[panel.first + feedback.order[i]];
      for (int64_t lane = 0; lane < panel.channels; ++lane)
        result_.lost_means[panel.channel + lane] += mean * errors_.as<float>()[i * width_ + lane];
    }
    for (int64_t lane = 0; lane < panel.channels; ++lane) result_.noise += losses_[lane];
  }

  /// The row of `channel` in a tensor that has one for each.
  std::byte* row_of(Tensor& tensor, int64_t channel) const {
    return tensor.mutable_bytes().data() + channel * (tensor.byte_size() / layer_.channels);
  }

  void put(std::byte* row, int64_t index, float code) const {
    const int64_t bit = index * options_.bits;
    row[bit >> 3] |= static_cast<std::byte>(static_cast<int>(code)) << (bit & 7);
  }

  void store(const Panel& panel, std::span<const int64_t> order) {
    const int64_t block = (panel.first + order.front()) / kBlockSize;
    const std::span<float> scales = result_.scales.mutable_data<float>();
    std::byte* codes = row_of(result_.codes, panel.channel);
    const int64_t stride = row_of(result_.codes, 1) - row_of(result_.codes, 0);
    for (int64_t lane = 0; lane < panel.channels; ++lane, codes += stride) {
      for (int64_t i = 0; i < std::ssize(order); ++i)
        put(codes, panel.first + order[i], codes_[i * width_ + lane]);
      scales[layer_.is_blocked ? (panel.channel + lane) * blocks_ + block : panel.channel + lane] =
          scales_[lane];
      if (layer_.is_blocked) put(row_of(result_.zeros, panel.channel + lane), block, zeros_[lane]);
    }
  }

  const Layer& layer_;
  const RoundingOptions& options_;
  const WeightMatrix weight_;
  const int64_t width_ = cpu::panel_width();
  const int64_t groups_ = layer_.groups();
  const int64_t span_;
  const int64_t blocks_;
  const std::vector<std::array<int64_t, 2>> pairs_ = summed_pairs(layer_);
  std::vector<float> means_;
  // These hold the panel by position, and then its current run.
  std::vector<float> weights_;
  Buffer errors_;
  std::vector<float> targets_ = std::vector<float>(kBlockSize * width_);
  std::vector<float> codes_ = std::vector<float>(kBlockSize * width_);
  std::vector<float> scales_ = std::vector<float>(width_);
  std::vector<float> zeros_ = std::vector<float>(width_);
  std::vector<float> losses_ = std::vector<float>(width_);
  Rounded result_;
};

}  // namespace

Rounded round_weight(const Layer& layer, const RoundingOptions& options) {
  return Rounder(layer, options).round();
}

}  // namespace skewline::quantizer
