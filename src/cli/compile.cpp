#include "skewline/compile.h"

#include "base/text.h"
#include "cli/command.h"
#include "cli/sample.h"

namespace skewline::cli {
namespace {

struct CompileFlags {
  std::string input;
  std::string output;
  std::string sample;
  SessionFlags session;
};

int run(const CompileFlags& flags) {
  while_showing("Compiling", [&] {
    compile_model(flags.input, flags.output, flags.session.options(), read_sample(flags.sample, flags.input));
  });
  print(text("Wrote {} to {}.\n", show_bytes(static_cast<double>(std::filesystem::file_size(flags.output))),
             flags.output));
  return 0;
}

}  // namespace

Command compile_command() {
  const auto flags = std::make_shared<CompileFlags>();
  return {"compile", "Write a model with its kernels and packed weights, so that it starts at once",
          "skewline compile model.onnx model.skw",
          flags->session.added_to({
              {"IN", &flags->input, "An ONNX file, or a compiled one", "", true},
              {"OUT", &flags->output, "The file to write", "", true},
              {"--input", &flags->sample,
               "A typical request, to pack the weights whose layout follows its shapes", "FILE"},
          }),
          [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
