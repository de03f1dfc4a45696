#include <fmt/format.h>

#include "base/table.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/waiting.h"
#include "formats/json_file.h"
#include "formats/onnx/onnx.h"
#include "tools/functions.h"

namespace skewline::cli {
namespace {

struct OutlineFlags {
  std::string input;
  std::string output;
  double threshold = 1;
  std::string cost = "value";
  bool json = false;
};

std::string describe_functions(const Module& module, bool as_json) {
  const FunctionIndex index(module);
  std::unordered_map<const Function*, int64_t> calls;
  const auto count_nodes = [&](const Graph& graph) {
    int64_t nodes = 0;
    graph.for_each_node([&](const Node& node) {
      ++nodes;
      ++calls[index.callee(node)];
    });
    return nodes;
  };
  const int64_t main_nodes = count_nodes(*module.graph);
  int64_t all_nodes = main_nodes;
  std::vector<int64_t> sizes;
  for (const Function& function : module.functions)
    all_nodes += sizes.emplace_back(count_nodes(*function.body));

  Table table({"function", "nodes>", "calls>"});
  Json json{{"functions", Json::array()}, {"graph_nodes", main_nodes}, {"all_nodes", all_nodes}};
  for (size_t place = sizes.size(); place-- > 0;) {
    const Function& function = module.functions[place];
    table.add({function.name, text("{}", sizes[place]), text("{}", calls[&function])});
    json["functions"].push_back(
        {{"name", function.name}, {"nodes", sizes[place]}, {"calls", calls[&function]}});
  }
  if (as_json) return to_text(json);
  return (sizes.empty() ? "Nothing repeats enough to be worth a function.\n" : table.to_string()) +
         text("{} nodes in the graph, and {} with the functions' bodies.\n", main_nodes, all_nodes);
}

int run(const OutlineFlags& flags) {
  const Module module =
      while_showing("Outlining", [&] { return outlined(flags.input, flags.threshold, flags.cost); });
  while_showing("Writing", [&] { write_onnx(module, flags.output); });
  fmt::print("{}", describe_functions(module, flags.json));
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
              {"--threshold", &flags->threshold,
               "What a function must be worth in all its calls; a heavy node is worth 1000 and others 0.1 "
               "(default: 1)",
               "T"},
              {"--cost", &flags->cost, "value; or traffic, which charges for the tensors that cross a call",
               "MODEL"},
              {"--json", &flags->json, "Print JSON"},
          },
          [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
