#include <cmath>

#include "base/text.h"
#include "compiler/compile.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_annotations.h"
#include "formats/onnx/onnx_draft.h"
#include "ops/calls.h"
#include "outline/outline.h"
#include "skewline/outline.h"
#include "tools/anchors.h"

namespace skewline {
namespace {

Module outlined(ModelSource source, const OutlineOptions& options) {
  const std::string cost = lower_case(options.cost);
  if (cost != "value" && cost != "traffic")
    fail<OptionError>("the cost must be value or traffic, not '{}'{}", options.cost,
                      suggest(cost, {"value", "traffic"}));
  if (std::isnan(options.threshold)) fail<OptionError>("the threshold must be a number");
  Module module = load(std::move(source));
  const CostModel costs(Signature(*module.graph).typical_sizes({}));
  PassRunner run(module);
  run("outline", keeping_annotated_tensors, [&] {
    outline(module, costs, {options.threshold, cost == "value" ? score_by_value : score_by_traffic});
  });
  return module;
}

Module inlined(ModelSource source) {
  return load(std::move(source), [](Module& read) {
    if (!read.functions.empty()) refuse_training_info(read, "inline the functions of");
    keeping_annotated_tensors(read, [&] { inline_functions(read); });
  });
}

FunctionReport report_on(const Module& module) {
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
  FunctionReport report{{}, count_nodes(*module.graph)};
  for (const Function& function : module.functions)
    report.functions.push_back({function.name, count_nodes(*function.body)});
  for (size_t place = 0; place < module.functions.size(); ++place)
    report.functions[place].calls = calls[&module.functions[place]];
  return report;
}

}  // namespace

FunctionReport outline(ModelSource model, const std::filesystem::path& output,
                       const OutlineOptions& options) {
  const SourceFiles files(model);
  const Module module = outlined(std::move(model), options);
  write_onnx(module, output, files);
  return report_on(module);
}

ModelBytes outline(ModelSource model, const OutlineOptions& options) {
  return {encode_onnx(outlined(std::move(model), options))};
}

FunctionReport inline_calls(ModelSource model, const std::filesystem::path& output) {
  const SourceFiles files(model);
  const Module module = inlined(std::move(model));
  write_onnx(module, output, files);
  return report_on(module);
}

ModelBytes inline_calls(ModelSource model) { return {encode_onnx(inlined(std::move(model)))}; }

}  // namespace skewline
