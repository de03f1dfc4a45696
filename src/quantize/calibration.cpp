#include "quantize/calibration.h"

#include <cmath>
#include <unordered_set>

#include "quantize/equalization.h"
#include "quantize/smoothing.h"
#include "quantize/trials.h"

namespace skewline::quantizer {
namespace {

/// Layers whose moments take more than this together are calibrated in several passes over the data.
constexpr size_t kMomentBytes = size_t{1} << 30;

/// An activation whose statistics are needed.
struct Activation {
  Value* value;
  /// The layers that multiply it.
  std::vector<const Layer*> layers{};
  /// Whether only products read it in few bits, each with a weight of its own.
  bool may_smooth = true;
  /// Whether it is of a channel class.
  bool may_equalize = false;
  ChannelRanges ranges{};
  std::optional<Histogram> histogram{};

  /// How many neighbouring elements are of one channel.
  int64_t plane_in(const Tensor& tensor) const {
    if (may_smooth || tensor.size() == 0) return 1;
    return may_equalize ? tensor.size() / tensor.shape()[0] / tensor.shape()[1] : tensor.size();
  }
};

class Calibrator {
 public:
  Calibrator(const Module& model, const std::vector<Layer>& layers, const Requests& requests,
             const QuantizeOptions& options, Device& device)
      : model_(model), layers_(layers), requests_(requests), options_(options), device_(device) {
    result_.weights.resize(layers.size());
    result_.errors.resize(layers.size());
    result_.products.resize(layers.size());
  }

  Calibration run() {
    if (requests_.count() > 0) {
      list_activations();
      find_ranges();
      smooth();
      equalize_classes();
    }
    for (size_t first = 0, end = 0; first < layers_.size(); first = end) {
      for (size_t bytes = 0; end < layers_.size() && bytes < kMomentBytes; ++end)
        bytes += is_observed(layers_[end]) ? Moments::bytes_for(layers_[end]) : 0;
      std::vector<std::optional<Moments>> moments = find_distributions(first, end);
      round_weights(first, moments);
    }
    return std::move(result_);
  }

 private:
  bool is_static() const { return options_.to == Quantization::Int8; }
  bool is_observed(const Layer& layer) const {
    return requests_.count() > 0 && !layer.is_kept() &&
           std::ranges::any_of(layer.readers, &Reader::is_observable);
  }

  Activation& activation(Value* value) {
    const auto [entry, is_new] = indices_.try_emplace(value, activations_.size());
    if (is_new) activations_.push_back({value});
    return activations_[entry->second];
  }

  void list_activations() {
    std::vector<int> bits;
    for (const Layer& layer : layers_) {
      bits.push_back(layer.bits);
      for (const Reader& reader : layer.readers) {
        if (layer.is_kept() || !reader.is_linear()) continue;
        // A value that a subgraph multiplies must stay as it is for that.
        if (!reader.is_observable() && reader.data()->graph().owner()) continue;
        Activation& input = activation(reader.data());
        input.layers.push_back(&layer);
        input.may_smooth &= reader.role == Role::Product && reader.is_observable() &&
                            layer.readers.size() == 1 && layer.depth == input.layers.front()->depth;
      }
    }
    if (is_static()) held_ = held_values(*model_.graph, layers_, bits);
    for (const HeldValue& held : held_) activation(held.value).may_smooth = false;
    classes_ = find_channel_classes(held_, layers_);
    for (const ChannelClass& values : classes_) {
      for (Value* value : values) activation(value).may_equalize = true;
    }
  }

  std::vector<Value*> observed_values() const {
    std::vector<Value*> values;
    for (const Activation& each : activations_) values.push_back(each.value);
    return values;
  }

  void find_ranges() {
    for (Activation& each : activations_) {
      if (each.may_smooth) each.ranges = ChannelRanges(each.layers.front()->depth);
      if (each.may_equalize) each.ranges = ChannelRanges(each.value->dim(1).value());
    }
    observe(model_, observed_values(), requests_, device_, [&](const std::vector<Tensor>& tensors) {
      device_.pool().run(std::ssize(tensors), [&](int64_t index, int) {
        activations_[index].ranges.add(tensors[index].data<float>(),
                                       activations_[index].plane_in(tensors[index]));
      });
    });
  }

  void smooth() {
    std::vector<std::vector<float>> divisors(activations_.size());
    device_.pool().run(std::ssize(activations_), [&](int64_t index, int) {
      const Activation& input = activations_[index];
      if (input.may_smooth) divisors[index] = choose_divisors(input.layers, input.ranges);
    });
    for (size_t index = 0; index < divisors.size(); ++index) {
      if (!divisors[index].empty()) result_.divisors[activations_[index].value] = std::move(divisors[index]);
    }
  }

  void equalize_classes() {
    for (const ChannelClass& values : classes_) {
      std::vector<const ChannelRanges*> ranges;
      for (Value* value : values) ranges.push_back(&activation(value).ranges);
      const std::vector<float> divisors = equalize(ranges);
      if (divisors.empty()) continue;
      for (const Value* value : values) result_.divisors[value] = divisors;
      result_.equalized.insert(values.begin(), values.end());
    }
  }

  /// Returns the moments of these layers. The first pass also finds the grids.
  std::vector<std::optional<Moments>> find_distributions(size_t first, size_t end) {
    std::vector<std::optional<Moments>> moments(end - first);
    for (size_t index = first; index < end; ++index) {
      const Layer& layer = layers_[index];
      if (is_observed(layer)) moments[index - first].emplace(layer, divisors_of(layer), requests_.count());
    }
    const int64_t histograms = is_static() && first == 0 ? std::ssize(activations_) : 0;
    for (Activation& each : std::span(activations_).first(histograms))
      each.histogram.emplace(each.ranges, result_.divisors_of(each.value));

    observe(model_, observed_values(), requests_, device_, [&](const std::vector<Tensor>& tensors) {
      device_.pool().run(histograms, [&](int64_t index, int) {
        activations_[index].histogram->add(tensors[index].data<float>(),
                                           activations_[index].plane_in(tensors[index]));
      });
      device_.pool().run(std::ssize(moments), [&](int64_t index, int) {
        for (const Reader& reader : layers_[first + index].readers) {
          if (moments[index] && reader.is_observable())
            moments[index]->add(reader, tensors[indices_.at(reader.data())]);
        }
      });
    });
    if (histograms > 0) choose_grids();
    return moments;
  }

  void choose_grids() {
    for (const Activation& each : activations_) result_.grids[each.value] = each.histogram->best_grid();
    for (const HeldValue& held : held_) {
      if (held.source) result_.grids[held.value] = result_.grids.at(held.source);
    }
  }

  std::span<const float> divisors_of(const Layer& layer) const {
    const Reader& reader = layer.readers.front();
    return reader.is_linear() ? result_.divisors_of(reader.data()) : std::span<const float>();
  }

  /// A static bias is an int32 whose scale is the input's times the weight's. It must fit, with room for the
  /// sum.
  std::vector<float> least_scales(const Layer& layer) const {
    constexpr float kMostBias = 1 << 30;
    std::vector<float> scales(layer.channels);
    for (const Reader& reader : layer.readers) {
      if (!is_static() || reader.bias.node != reader.node || !reader.node->input(2)) continue;
      const std::span<const float> bias = reader.node->input(2)->tensor.data<float>();
      const float most = kMostBias * result_.grids.at(reader.data()).scale;
      for (int64_t channel = 0; channel < layer.channels; ++channel)
        scales[channel] = std::max(scales[channel], std::abs(bias[channel]) / most);
    }
    return scales;
  }

  /// The step of the grid that the layer's input gets, or 0.
  double input_step(const Layer& layer) const {
    const Reader& reader = layer.readers.front();
    if (!reader.is_linear() || !indices_.contains(reader.data())) return 0;
    if (is_static()) return result_.grids.at(reader.data()).scale;
    if (options_.to != Quantization::Int8Dynamic || reader.role != Role::Product) return 0;
    const auto [low, high] = activations_[indices_.at(reader.data())].ranges.extremes(divisors_of(layer));
    return Grid::over(low, high).scale;
  }

  void round_weights(size_t first, std::vector<std::optional<Moments>>& moments) {
    device_.pool().run(std::ssize(moments), [&](int64_t task, int worker) {
      const size_t index = first + task;
      const Layer& layer = layers_[index];
      if (const int64_t started = started_++; worker == 0 && options_.on_progress)
        options_.on_progress("Rounding", started, std::ssize(layers_));
      if (layer.is_kept()) return;
      if (moments[task]) moments[task]->finish();
      const bool has_moments = moments[task] && moments[task]->rows_seen() > 0;
      if (has_moments)
        result_.products[index] = static_cast<double>(moments[task]->rows_seen()) *
                                  static_cast<double>(layer.weight->tensor.size());
      const std::vector<float> scales = least_scales(layer);
      const Rounded& rounded = result_.weights[index] = round_weight(
          layer, {layer.bits, divisors_of(layer), has_moments ? &*moments[task] : nullptr, scales});
      moments[task].reset();
      const double step = has_moments ? input_step(layer) : 0;
      const double noise = rounded.noise + rounded.gain * step * step / 12;
      result_.errors[index] = rounded.signal > 0 ? std::sqrt(noise / rounded.signal) : 0;
    });
  }

  const Module& model_;
  const std::vector<Layer>& layers_;
  const Requests& requests_;
  const QuantizeOptions& options_;
  Device& device_;
  std::vector<Activation> activations_;
  std::unordered_map<const Value*, size_t> indices_;
  std::vector<HeldValue> held_;
  std::vector<ChannelClass> classes_;
  std::atomic<int64_t> started_ = 0;
  Calibration result_;
};

}  // namespace

std::span<const float> Calibration::divisors_of(const Value* value) const {
  const auto found = divisors.find(value);
  return found == divisors.end() ? std::span<const float>() : found->second;
}

Calibration calibrate(const Module& model, const std::vector<Layer>& layers, const Requests& requests,
                      const QuantizeOptions& options, Device& device) {
  return Calibrator(model, layers, requests, options, device).run();
}

}  // namespace skewline::quantizer
