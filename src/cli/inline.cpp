#include <fmt/format.h>

#include "cli/command.h"
#include "formats/onnx/onnx.h"
#include "tools/functions.h"

namespace skewline::cli {
namespace {

struct InlineFlags {
  std::string input;
  std::string output;
};

int run(const InlineFlags& flags) {
  const Module module = inlined(flags.input);
  write_onnx(module, flags.output);
  int64_t nodes = 0;
  module.graph->for_each_node([&](const Node&) { ++nodes; });
  fmt::print("{} nodes, and no functions.\n", nodes);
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
