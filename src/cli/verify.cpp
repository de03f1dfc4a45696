#include "base/fail.h"
#include "cli/command.h"
#include "cli/tolerance.h"
#include "compiler/compile.h"
#include "formats/json_file.h"
#include "tools/compare.h"

namespace skewline::cli {
namespace {

struct VerifyFlags {
  std::string first;
  std::string second;
  std::string input;
  ToleranceFlag tolerance;
  bool json = false;
};

int run(const VerifyFlags& flags) {
  const Module first = load(model_or_parts(flags.first));
  const Module second = load(model_or_parts(flags.second));
  const auto feed = flags.input.empty()
                        ? std::nullopt
                        : std::optional(read_feed(flags.input, Signature(*first.graph).inputs()));
  const std::optional<Difference> difference = while_showing(
      "Comparing", [&] { return compare_models(first, second, feed, flags.tolerance.value()); });
  Json json{{"agree", !difference}};
  if (difference) json.update({{"tensor", difference->tensor}, {"description", difference->description}});
  if (flags.json)
    print(to_text(json));
  else
    print(text("{}\n", difference ? "The models differ: " + difference->description : "The models agree."));
  return difference ? 1 : 0;
}

}  // namespace

Command verify_command() {
  const auto flags = std::make_shared<VerifyFlags>();
  return {
      "verify",
      "Compare what two models compute",
      "skewline verify model.onnx small.onnx --input in.npz",
      {
          {"A", &flags->first, "The original", "", true},
          {"B", &flags->second, "What should equal it: a model, its exported pipeline, or a folder of parts",
           "", true},
          {"--input", &flags->input, "Inputs to compare on (default: seeded ones, at several sizes)", "FILE"},
          flags->tolerance.argument(),
          {"--json", &flags->json, "Print JSON"},
      },
      [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
