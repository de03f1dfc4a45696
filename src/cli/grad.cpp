#include "skewline/grad.h"
#include "cli/command.h"

namespace skewline::cli {
namespace {

struct GradFlags {
  std::string input;
  std::string output;
  GradOptions options;
};

}  // namespace

Command grad_command() {
  const auto flags = std::make_shared<GradFlags>();
  return {"grad",
          "Add an output WEIGHT_grad for each weight, in standard ONNX",
          "skewline grad model.onnx backward.onnx --loss loss --wrt 'head.*'",
          {
              {"IN", &flags->input, "An ONNX file", "", true},
              {"OUT", &flags->output, "The file to write, which may be IN", "", true},
              {"--loss", &flags->options.loss, "The output whose sum is differentiated", "OUTPUT", true},
              {"--wrt", &flags->options.wrt,
               "Only the weights whose names, or whose nodes' names, match (default: all)", "GLOB"},
          },
          [flags] {
            while_showing("Differentiating", [&] { grad(flags->input, flags->output, flags->options); });
            return 0;
          }};
}

}  // namespace skewline::cli
