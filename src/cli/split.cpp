#include "session/split.h"

#include <fmt/format.h>

#include "cli/command.h"

namespace skewline::cli {
namespace {

struct SplitFlags {
  std::string input;
  std::string folder;
  SplitOptions options;
  std::vector<std::string> hints;
  bool is_dry_run = false;
  bool json = false;
};

int run(const SplitFlags& flags) {
  const bool writes = !flags.is_dry_run && !flags.json;
  if (writes && flags.folder.empty())
    fail<OptionError>("split needs a folder to write to: skewline split IN DIR");
  SplitOptions options = flags.options;
  options.hints = parse_hints(flags.hints);
  const SplitReport report = split(flags.input, writes ? std::optional(flags.folder) : std::nullopt, options);
  fmt::print("{}", flags.json ? report.to_json() : report.to_string());
  for (const std::string& warning : report.warnings) fmt::print(stderr, "skewline: warning: {}\n", warning);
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
          {"IN", &flags->input, "An ONNX file", "", true},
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
          {"--dry-run", &flags->is_dry_run, "Print the summary, and write nothing"},
          {"--json", &flags->json, "Print the summary as JSON, and write nothing"},
      },
      [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
