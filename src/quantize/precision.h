#pragma once

#include "quantize/trials.h"
#include "quantize/writer/writer.h"

namespace skewline::quantizer {

/// The step of a grid of 8 bits, over that of one of 4.
inline constexpr double kWidenedError = 15.0 / 255;

/// The bits of each layer, and the errors of the outputs that they give.
struct Precisions {
  std::vector<int> bits;
  std::map<std::string, double> errors{};

  double worst_error() const;
};

/// Gives more bits to the layers that harm the outputs most, until `options.max_error` holds. Throws if it
/// holds only with none quantized. `own_errors` are those of `Calibration`.
Precisions raise_precisions(const Precisions& least, std::span<const double> own_errors, Writer& writer,
                            Judge& judge, int64_t requests, const QuantizeOptions& options);

/// Errors that are made early grow on their way through a network. This leaves its first layers in float32,
/// up to a quarter of its arithmetic, if the error is large and then falls by more than their share of that.
Precisions spare_first_layers(const Precisions& least, const std::vector<Layer>& layers,
                              std::span<const double> products, Writer& writer, Judge& judge,
                              int64_t requests);

}  // namespace skewline::quantizer
