#include <ranges>

#include "base/table.h"
#include "base/text.h"
#include "cli/command.h"
#include "formats/json_file.h"
#include "skewline/outline.h"

namespace skewline::cli {
namespace {

struct OutlineFlags {
  std::string input;
  std::string output;
  OutlineOptions options;
  bool json = false;
};

std::string describe(const FunctionReport& report, bool as_json) {
  int64_t all_nodes = report.graph_nodes;
  Table table({"function", "nodes>", "calls>"});
  Json functions = Json::array();
  for (const auto& [name, nodes, calls] : std::views::reverse(report.functions)) {
    all_nodes += nodes;
    table.add({name, text("{}", nodes), text("{}", calls)});
    functions.push_back({{"name", name}, {"nodes", nodes}, {"calls", calls}});
  }
  if (as_json)
    return to_text({{"functions", functions}, {"graph_nodes", report.graph_nodes}, {"all_nodes", all_nodes}});
  return (functions.empty() ? "Nothing repeats enough to be worth a function.\n" : table.to_string()) +
         text("{} in the graph, and {} with the functions' bodies.\n", counted(report.graph_nodes, "node"),
              all_nodes);
}

int run(const OutlineFlags& flags) {
  print(
      describe(while_showing("Outlining", [&] { return outline(flags.input, flags.output, flags.options); }),
               flags.json));
  return 0;
}

}  // namespace

Command outline_command() {
  const auto flags = std::make_shared<OutlineFlags>();
  return {"outline",
          "Turn repeated layers into functions",
          "skewline outline small.onnx layered.onnx",
          {
              {"IN", &flags->input, "An ONNX file", "", true},
              {"OUT", &flags->output, "The file to write, which may be IN", "", true},
              {"--threshold", &flags->options.threshold,
               "What a function must be worth in all its calls; a heavy node is worth 1000 and others 0.1 "
               "(default: 1)",
               "T"},
              {"--cost", &flags->options.cost,
               "value; or traffic, which charges for the tensors that cross a call", "MODEL"},
              {"--json", &flags->json, "Print JSON"},
          },
          [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
