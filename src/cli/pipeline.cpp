#include "skewline/pipeline.h"
#include "cli/sample.h"
#include "schedule/chart.h"

namespace skewline::cli {
namespace {

struct PipelineFlags {
  std::string input;
  std::string output;
  PipelineOptions options;
  std::vector<std::string> carries;
  std::vector<std::string> hints;
  std::string sample;
};

int run(const PipelineFlags& flags) {
  PipelineOptions options = flags.options;
  options.carry = parse_carries(flags.carries);
  options.hints = parse_hints(flags.hints);
  options.sample = read_sample(flags.sample, flags.input);
  while_showing("Pipelining", [&] { pipeline(flags.input, flags.output, options); });
  print(chart_of_stream(options.stages, options.overlaps_io));
  return 0;
}

}  // namespace

Command pipeline_command() {
  const auto flags = std::make_shared<PipelineFlags>();
  return {"pipeline",
          "Write a model as a software pipeline over a stack of requests, in standard ONNX",
          "skewline pipeline cell.onnx looped.onnx --stages 3 --overlap-io --carry next=h",
          {
              {"IN", &flags->input, "An ONNX file", "", true},
              {"OUT", &flags->output, "The file to write, which may be IN", "", true},
              {"--stages", &flags->options.stages, "How many stages", "N", true},
              {"--overlap-io", &flags->options.overlaps_io, "Load a trip ahead, and store a trip behind"},
              {"--just-in-time", &flags->options.just_in_time,
               "An input or output to leave out of --overlap-io", "NAME"},
              carry_argument(flags->carries),
              hint_argument(flags->hints),
              sample_argument(flags->sample),
              estimate_argument(flags->options.only_estimates),
          },
          [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
