#pragma once

#include "quantize/calibration.h"

namespace skewline::quantizer {

/// Writes quantized copies of a float model. All that it is given must outlive it.
class Writer {
 public:
  Writer(const Module& model, const std::vector<Layer>& layers, const Calibration& calibration,
         Quantization to)
      : model_(model), layers_(layers), calibration_(calibration), to_(to) {}

  /// Each layer has its own least bits, 8 or 32.
  Module write(std::span<const int> bits);

 private:
  const Rounded& rounded(size_t layer, int bits);

  const Module& model_;
  const std::vector<Layer>& layers_;
  const Calibration& calibration_;
  Quantization to_;
  /// The 4-bit layers that have been asked for in 8 bits.
  std::map<size_t, Rounded> widened_;
};

}  // namespace skewline::quantizer
