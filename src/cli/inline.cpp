#include "base/text.h"
#include "cli/command.h"
#include "skewline/outline.h"

namespace skewline::cli {
namespace {

struct InlineFlags {
  std::string input;
  std::string output;
};

int run(const InlineFlags& flags) {
  const FunctionReport report =
      while_showing("Inlining", [&] { return inline_calls(flags.input, flags.output); });
  print(text("{}, and no functions.\n", counted(report.graph_nodes, "node")));
  return 0;
}

}  // namespace

Command inline_command() {
  const auto flags = std::make_shared<InlineFlags>();
  return {"inline",
          "Replace every call of a local function by its body",
          "skewline inline layered.onnx flat.onnx",
          {
              {"IN", &flags->input, "An ONNX file", "", true},
              {"OUT", &flags->output, "The file to write, which may be IN", "", true},
          },
          [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
