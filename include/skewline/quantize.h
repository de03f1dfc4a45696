#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "skewline/session.h"

namespace skewline {

enum class Quantization : uint8_t {
  /// Weights and activations in 8 bits, with calibrated ranges: QuantizeLinear and DequantizeLinear.
  Int8,
  /// Weights in 8 bits, and the range of each product's input found at run time: MatMulInteger.
  Int8Dynamic,
  /// Weights in 4 bits, in blocks of 32: ONNX Runtime's MatMulNBits.
  Int4,
};

/// From "int8", "int8-dynamic" or "int4". Throws an OptionError on anything else.
Quantization quantization_named(std::string_view name);

struct QuantizeOptions {
  /// Gives one request after another for a model with these inputs, and then nothing. It is read once.
  using NextRequest = std::function<std::optional<Feed>(const std::vector<ValueInfo>& inputs)>;
  /// Called now and then on the calling thread. What it throws ends the work.
  using OnProgress = std::function<void(std::string_view activity, int64_t done, int64_t total)>;

  Quantization to = Quantization::Int8;
  /// Typical requests: none, a .npz or .npy file whose first axis counts them, or a function. `Int8` and
  /// `max_error` need some.
  std::variant<std::monostate, std::filesystem::path, NextRequest> data{};
  /// The most that each output's relative error on the data may be. Layers get more bits until it holds.
  std::optional<double> max_error{};
  /// Globs for the layers to leave alone, by the names of their nodes or weights.
  std::vector<std::string> keep{};
  OnProgress on_progress{};
};

struct QuantizeReport {
  struct Layer {
    std::string name;
    /// Of its operator.
    std::string type;
    /// Of each weight. 32 if it was kept.
    int bits = 0;
    /// An estimate of the relative error that the layer adds to its own result.
    double error = 0;
  };

  /// Of all constants.
  int64_t bytes_before = 0;
  int64_t bytes_after = 0;
  /// By output, on the data: the norm of the difference from the float model's, over the norm of that.
  std::map<std::string, double> errors{};
  /// The largest error comes first.
  std::vector<Layer> layers{};
};

/// Writes a quantized form of a float32 model, which ONNX Runtime loads too. The file is written whole or not
/// at all, and may be the model's own.
QuantizeReport quantize(ModelSource model, const std::filesystem::path& output,
                        const QuantizeOptions& options = {});

}  // namespace skewline
