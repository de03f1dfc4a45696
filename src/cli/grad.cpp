#include "cli/command.h"
#include "cli/waiting.h"
#include "formats/onnx/onnx.h"
#include "tools/export_gradients.h"

namespace skewline::cli {
namespace {

struct GradFlags {
  std::string input;
  std::string output;
  std::string loss;
  std::vector<std::string> globs;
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
              {"--loss", &flags->loss, "The output whose sum is differentiated", "OUTPUT", true},
              {"--wrt", &flags->globs, "Only the weights whose names match (default: all)", "GLOB"},
          },
          [flags] {
            const Module module = while_showing(
                "Differentiating", [&] { return with_gradients(flags->input, flags->loss, flags->globs); });
            while_showing("Writing", [&] { write_onnx(module, flags->output); });
            return 0;
          }};
}

}  // namespace skewline::cli
