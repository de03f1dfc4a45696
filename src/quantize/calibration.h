#pragma once

#include <unordered_map>
#include <unordered_set>

#include "device/device.h"
#include "ir/module.h"
#include "quantize/ranges.h"
#include "quantize/requests.h"
#include "quantize/weights/rounding.h"

namespace skewline::quantizer {

/// All that the data has decided. From it, a model can be written with any of its layers quantized.
struct Calibration {
  /// For the values that are smoothed or equalized, by which each channel is divided.
  std::unordered_map<const Value*, std::vector<float>> divisors;
  std::unordered_set<const Value*> equalized;
  /// For static quantization. They are for after the division.
  std::unordered_map<const Value*, Grid> grids;
  /// These three go by layer, and hold nothing for a kept one. An error is that of `QuantizeReport::Layer`.
  std::vector<Rounded> weights;
  std::vector<double> errors;
  /// The multiply-adds for all requests.
  std::vector<double> products;

  bool is_smoothed(const Value* value) const {
    return divisors.contains(value) && !equalized.contains(value);
  }
  /// Empty if it has none.
  std::span<const float> divisors_of(const Value* value) const;
};

/// Without requests, weights are rounded for their own error alone.
Calibration calibrate(const Module& model, const std::vector<Layer>& layers, const Requests& requests,
                      const QuantizeOptions& options, Device& device);

}  // namespace skewline::quantizer
