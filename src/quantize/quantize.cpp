#include "skewline/quantize.h"

#include <cmath>

#include "base/stack.h"
#include "base/text.h"
#include "device/cores.h"
#include "device/cpu_quota.h"
#include "formats/onnx/onnx_draft.h"
#include "quantize/float_model.h"
#include "quantize/precision.h"

namespace skewline {
namespace quantizer {
namespace {

void check_options(const QuantizeOptions& options, const std::filesystem::path& output) {
  const bool has_data = !std::holds_alternative<std::monostate>(options.data);
  if (options.max_error && !(*options.max_error > 0 && std::isfinite(*options.max_error)))
    fail<OptionError>("the error's bound must be a positive number, not {}", *options.max_error);
  if (options.to == Quantization::Int8 && !has_data)
    fail<OptionError>(
        "int8 needs calibration data to find the activations' ranges; int8-dynamic and int4 do not");
  if (options.max_error && !has_data) fail<OptionError>("a bound on the error needs data to measure it on");
  const auto* data = std::get_if<std::filesystem::path>(&options.data);
  if (data && resolved(*data) == resolved(output))
    fail<OptionError>("{} is both the calibration data and the file to write", output.string());
  if (std::filesystem::is_directory(output)) fail("cannot write {}: it is a folder", output.string());
}

std::vector<QuantizeReport::Layer> list_layers(const std::vector<Layer>& layers, std::span<const int> bits,
                                               std::span<const double> own_errors) {
  std::vector<QuantizeReport::Layer> listed;
  for (size_t index = 0; const Layer& layer : layers) {
    const double share = bits[index] == kFloatBits ? 0 : bits[index] == layer.bits ? 1 : kWidenedError;
    listed.push_back({layer.name, layer.readers.front().node->type, bits[index], share * own_errors[index]});
    ++index;
  }
  std::ranges::stable_sort(listed, std::greater(), &QuantizeReport::Layer::error);
  return listed;
}

QuantizeReport run(ModelSource source, const std::filesystem::path& output, const QuantizeOptions& options) {
  check_options(options, output);
  const SourceFiles files(source);
  const FloatModel model = load_float_model(std::move(source), options);
  const Requests requests(options, *model.module.graph, output);
  Device device({"quantize", threads_within_quota(allowed_cores().size())});
  const Calibration calibration = calibrate(model.module, model.layers, requests, options, device);

  Writer writer(model.module, model.layers, calibration, options.to);
  Precisions chosen;
  for (const Layer& layer : model.layers) chosen.bits.push_back(layer.bits);
  if (requests.count() > 0) {
    Judge judge(model.module, requests, device);
    chosen.errors = judge.errors_of(writer.write(chosen.bits), "Measuring", requests.count());
    if (chosen.worst_error() > options.max_error.value_or(INFINITY))
      chosen = raise_precisions(chosen, calibration.errors, writer, judge, requests.count(), options);
    if (!options.max_error && options.to == Quantization::Int8)
      chosen =
          spare_first_layers(chosen, model.layers, calibration.products, writer, judge, requests.count());
  }
  const Module quantized = writer.write(chosen.bits);
  write_onnx(quantized, output, files);
  return {model.bytes, constant_bytes(quantized), chosen.errors,
          list_layers(model.layers, chosen.bits, calibration.errors)};
}

}  // namespace
}  // namespace quantizer

Quantization quantization_named(std::string_view name) {
  if (name == "int8") return Quantization::Int8;
  if (name == "int8-dynamic") return Quantization::Int8Dynamic;
  if (name == "int4") return Quantization::Int4;
  fail<OptionError>("a model can be quantized to int8, int8-dynamic or int4, not '{}'", name);
}

QuantizeReport quantize(ModelSource model, const std::filesystem::path& output,
                        const QuantizeOptions& options) {
  return on_ample_stack([&] { return quantizer::run(std::move(model), output, options); });
}

}  // namespace skewline
