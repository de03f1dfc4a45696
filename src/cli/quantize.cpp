#include "skewline/quantize.h"

#include <cmath>

#include "base/table.h"
#include "base/text.h"
#include "base/unicode.h"
#include "cli/command.h"
#include "formats/json_file.h"

namespace skewline::cli {
namespace {

/// Of outputs, and of layers.
constexpr size_t kRowsShown = 5;

struct QuantizeFlags {
  std::string input;
  std::string output;
  std::string to;
  std::string data;
  std::string max_error;
  std::vector<std::string> keep;
  bool json = false;
};

double parse_error(const std::string& word) {
  char* end = nullptr;
  const double error = std::strtod(word.c_str(), &end);
  if (*end != '\0') fail<OptionError>("--max-error takes a number such as 0.02, not '{}'", word);
  return error;
}

std::string show_outputs(const QuantizeReport& report) {
  if (report.errors.empty()) return "The outputs' error was not measured: that needs --data.\n";
  std::vector<std::pair<std::string, double>> errors(report.errors.begin(), report.errors.end());
  std::ranges::stable_sort(errors, std::greater(), &std::pair<std::string, double>::second);
  // A decoder's many caches would push its logits out of the table.
  std::ranges::stable_partition(errors,
                                [](const auto& entry) { return !entry.first.starts_with("present"); });
  Table table({"output", "relative error>"});
  for (const auto& [name, error] : std::span(errors).first(std::min(errors.size(), kRowsShown)))
    table.add({printable(name), text("{:.3g}", error)});
  return table.to_string() +
         (errors.size() > kRowsShown ? text("and {} more\n", errors.size() - kRowsShown) : "");
}

std::string describe(const QuantizeReport& report) {
  std::map<int, int> counts;
  Table worst({"costliest layers", "operator", "bits>", "own error>"});
  std::vector<std::string> kept;
  for (size_t rank = 0; const QuantizeReport::Layer& layer : report.layers) {
    ++counts[layer.bits];
    if (layer.bits == 32)
      kept.push_back(printable(layer.name));
    else if (rank++ < kRowsShown)
      worst.add({printable(layer.name), layer.type, text("{}", layer.bits), text("{:.3g}", layer.error)});
  }
  return text(
      "Weights: {} before, {} after.\nLayers: {}.\n{}\n{}\n{}",
      show_bytes(static_cast<double>(report.bytes_before)),
      show_bytes(static_cast<double>(report.bytes_after)),
      join(counts, [](const auto& entry) { return text("{} in {} bits", entry.second, entry.first); }),
      kept.empty() ? "" : text("Kept in float32: {}.\n", join(kept)), show_outputs(report),
      worst.to_string());
}

std::string to_json(const QuantizeReport& report) {
  Json layers = Json::array();
  for (const QuantizeReport::Layer& layer : report.layers)
    layers.push_back(
        {{"name", layer.name}, {"type", layer.type}, {"bits", layer.bits}, {"error", layer.error}});
  return to_text(Json{{"bytes_before", report.bytes_before},
                      {"bytes_after", report.bytes_after},
                      {"errors", report.errors},
                      {"layers", layers}});
}

int run(const QuantizeFlags& flags) {
  QuantizeOptions options{.to = quantization_named(flags.to), .keep = flags.keep};
  if (!flags.data.empty()) options.data = std::filesystem::path(flags.data);
  if (!flags.max_error.empty()) options.max_error = parse_error(flags.max_error);
  std::optional<Progress> progress;
  std::string shown;
  options.on_progress = [&](std::string_view activity, int64_t done, int64_t total) {
    if (activity != shown || done == 0) progress.emplace(total, "steps");
    shown = activity;
    progress->show(done, text(", {}", lower_case(activity)));
  };
  const QuantizeReport report = quantize(flags.input, flags.output, options);
  progress.reset();
  print(flags.json ? to_json(report) : describe(report));
  return 0;
}

}  // namespace

Command quantize_command() {
  const auto flags = std::make_shared<QuantizeFlags>();
  return {"quantize",
          "Write a model in 8 or 4 bits, and say what that costs",
          "skewline quantize model.onnx small.onnx --to int8 --data calibration.npz --max-error 0.02",
          {
              {"IN", &flags->input, "An ONNX file in float32", "", true},
              {"OUT", &flags->output, "The file to write, which may be IN", "", true},
              {"--to", &flags->to, "int8, int8-dynamic or int4", "FORM", true},
              {"--data", &flags->data,
               "A .npz file of typical inputs, with requests or examples along the first axis", "FILE"},
              {"--max-error", &flags->max_error,
               "Give layers more bits until each output's relative error on the data is at most this", "E"},
              {"--keep", &flags->keep, "Leave the layers alone whose node or weight matches", "GLOB"},
              {"--json", &flags->json, "Print JSON, with every output and layer"},
          },
          [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
