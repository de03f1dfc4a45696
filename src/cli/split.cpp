#include "skewline/split.h"

#include "base/text.h"
#include "cli/sample.h"

namespace skewline::cli {
namespace {

struct SplitFlags {
  std::string input;
  std::string folder;
  SplitOptions options;
  std::vector<std::string> hints;
  std::string sample;
  bool is_dry_run = false;
  bool json = false;
};

/// The schemas of TFLite and Circle come as Python packages, so that is where those formats are read.
[[noreturn]] void continue_in_python(const SplitFlags& flags, bool writes) {
  const SplitOptions& options = flags.options;
  if (!options.device_profile.empty() || !options.costs.empty() || !flags.hints.empty() ||
      !flags.sample.empty())
    fail<OptionError>("device profiles, costs, hints and typical requests are only for ONNX models");
  std::vector<std::string> words{flags.input,
                                 writes ? flags.folder : "",
                                 flags.json ? "json" : "",
                                 text("{}", options.stages),
                                 options.merges_islands ? "merge" : "",
                                 options.max_weights,
                                 options.part_file,
                                 options.backends,
                                 options.default_backend};
  words.insert(words.end(), options.cuts.begin(), options.cuts.end());
  become_python("skewline._lite.commands", std::move(words), flags.input + " is read in Python");
}

int run(const SplitFlags& flags) {
  const bool writes = !flags.is_dry_run && !flags.json;
  if (writes && flags.folder.empty())
    fail<OptionError>("split needs a folder to write to: skewline split IN DIR");
  if (const std::string name = lower_case(flags.input);
      name.ends_with(".tflite") || name.ends_with(".circle"))
    continue_in_python(flags, writes);
  SplitOptions options = flags.options;
  options.hints = parse_hints(flags.hints);
  options.sample = read_sample(flags.sample, flags.input);
  const SplitReport report = while_showing("Splitting", [&] {
    return split(flags.input, writes ? std::optional(flags.folder) : std::nullopt, options);
  });
  std::vector<std::string> guessed;
  for (const auto& [name, size] : report.sizes) {
    if (flags.sample.empty() && options.costs.empty() && !options.hints.contains(name))
      guessed.push_back(name);
  }
  print(flags.json ? report.to_json() : report.to_string() + note_on_guesses(guessed));
  for (const std::string& warning : report.warnings) complain("warning: " + warning);
  return 0;
}

}  // namespace

Command split_command() {
  const auto flags = std::make_shared<SplitFlags>();
  SplitOptions& options = flags->options;
  return {
      "split",
      "Cut a model into parts, by backend, by weights, at tensors or into balanced stages",
      "skewline split model.onnx parts --device-profile npu.json --max-weights 200MiB",
      {
          {"IN", &flags->input, "An ONNX, TFLite or Circle file", "", true},
          {"DIR", &flags->folder, "The folder for the parts and their .conn files"},
          {"--stages", &options.stages, "Cut into this many stages, with the slowest as fast as can be", "N"},
          {"--max-weights", &options.max_weights, "The most that a part may hold, such as 200MiB", "BYTES"},
          {"--cut", &options.cuts, "End a part at these tensors", "TENSOR..."},
          {"--costs", &options.costs, "Balance by the times that bench --save-costs measured", "FILE"},
          {"--part-file", &options.part_file, "Place nodes by the rules of a Samsung ONE .part file", "FILE"},
          {"--backends", &options.backends, "Override the part file's backends", "A,B"},
          {"--default", &options.default_backend, "Override the part file's default backend", "A"},
          {"--device-profile", &options.device_profile, "Place nodes by what a device accepts", "FILE"},
          {"--merge-islands", &options.merges_islands,
           "Give parts that do not pay for their crossings to the default backend"},
          hint_argument(flags->hints),
          sample_argument(flags->sample),
          estimate_argument(options.only_estimates),
          {"--dry-run", &flags->is_dry_run, "Print the summary, and write nothing"},
          {"--json", &flags->json, "Print the summary as JSON, and write nothing"},
      },
      [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
