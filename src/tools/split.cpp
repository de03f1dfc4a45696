#include "skewline/split.h"

#include <algorithm>

#include "backends/standalone.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "formats/onnx/onnx_annotations.h"
#include "formats/parts_draft.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "partition/constant_nodes.h"
#include "partition/device_fit.h"
#include "partition/device_judge.h"
#include "partition/model_parts.h"
#include "partition/quantized_groups.h"
#include "partition/split_report.h"
#include "partition/splitter.h"
#include "tools/costs/costed_parts.h"

namespace skewline {
namespace {

/// A call is placed as a whole, which would hide an operator in it from its rule.
bool has_rule_for_a_body(const Module& module, const PartFile& file) {
  std::unordered_set<std::string> hidden;
  for (const Function& function : module.functions)
    function.body->for_each_node([&](const Node& node) { hidden.insert(operator_key(node.type)); });
  return !file.is_by_name && std::ranges::any_of(file.rules, [&](const PartFile::Rule& rule) {
    return hidden.contains(operator_key(rule.pattern));
  });
}

void flatten(Module& module) {
  if (module.functions.empty()) return;
  inline_functions(module);
  check_and_infer(module);
}

/// Tidies the module, and assigns all nodes of its main graph, by position.
Assignment assign(Module& module, const SplitOptions& options, std::map<std::string, int64_t>& rewritten) {
  PassRunner run(module);
  if (!options.device_profile.empty()) {
    const DeviceProfile profile = read_device_profile(options.device_profile);
    run("flatten", flatten);
    run("tidy", tidy_for_splitting);
    DeviceRewrites rewrites;
    run.run("rewrite-for-device",
            [&] { rewrites = rewrite_for_device(module, profile, evaluator_with_fallback()); });
    rewritten = rewrites.counts;
    if (!rewritten.empty()) run("tidy", tidy_for_splitting);
    return assign_by_profile(module, profile, rewrites);
  }
  const auto file =
      options.part_file.empty()
          ? std::nullopt
          : std::optional(read_part_file(options.part_file, options.backends, options.default_backend));
  if (file && has_rule_for_a_body(module, *file)) run("flatten", flatten);
  run("tidy", tidy_for_splitting);
  const std::vector<Node*> nodes = module.graph->nodes();
  if (!file) return Assignment(nodes.size());
  std::vector<NodeLabel> labels;
  for (const Node* node : nodes) labels.push_back({qualified_type(*node), node->name, node->output()->name});
  return assign_by_rules(labels, *file);
}

/// Constant work is copied to its readers, so what their backend was not meant to run is computed now.
void fold_misplaced_constant_work(Module& module, const Assignment& assignment) {
  constexpr int kUnread = -1;
  constexpr int kSeveral = -2;
  const ConstantNodes work(module);
  const std::vector<Node*> nodes = module.graph->nodes();
  std::vector<int> reader_keys(nodes.size(), kUnread);
  std::vector<Value*> misplaced;
  for (size_t index = nodes.size(); index-- > 0;) {
    const int own = assignment.keys[index];
    const bool is_constant = work.contains(nodes[index]);
    if (is_constant && !assignment.reasons[index].empty() && reader_keys[index] != own) {
      std::ranges::copy_if(nodes[index]->outputs(), std::back_inserter(misplaced),
                           [](const Value* output) { return output->is_used() && output->is_tensor(); });
      continue;
    }
    for (const Node* earlier : nodes[index]->predecessors()) {
      const int key = is_constant ? reader_keys[index] : own;
      int& known = reader_keys[earlier->position];
      known = known == kUnread || known == key ? key : kSeveral;
    }
  }
  if (misplaced.empty()) return;

  Module cone{.opsets = module.opsets};
  for (const Function& function : module.functions) cone.functions.push_back(clone(function));
  Copier copier(*cone.graph);
  const CostModel costs({});
  GraphFlow graph(nodes, costs);
  std::vector<int> tensors;
  for (Value* value : misplaced) tensors.push_back(graph.tensor_of(value));
  for (const int node : ConstantWork(graph.flow, repeatable_nodes(module)).behind(tensors))
    copier.copy(*nodes[node]);
  for (Value* value : misplaced) cone.graph->add_output({value->name, *value}, copier[value]);
  inline_functions(cone);
  Device device({"fold"});
  const std::vector<Datum> results = compile_for_reference(std::move(cone), device)->run({});
  for (size_t index = 0; index < results.size(); ++index)
    misplaced[index]->replace_uses_with(
        module.graph->add_constant(results[index].tensor().clone(), misplaced[index]->name));
}

/// Returns the parts' interfaces in the report.
void extract_parts(const ModelParts& parts, const Partition& partition, PartsDraft* draft,
                   SplitReport& report) {
  const std::vector<Partition::Group> groups = groups_to_write(partition);
  for (size_t index = 0; index < groups.size(); ++index) {
    Module part = parts.extract(groups[index], index + 1 == groups.size());
    SplitReport::Part& entry = report.parts[index];
    Connections::Model interface = interface_of(*part.graph, entry.file);
    entry.inputs = std::move(interface.inputs);
    entry.outputs = std::move(interface.outputs);
    if (draft) draft->add(entry.file, std::move(part));
  }
}

}  // namespace

SplitReport split(ModelSource model, const std::optional<std::filesystem::path>& folder,
                  const SplitOptions& options) {
  check_options(options);
  const auto* path = std::get_if<std::filesystem::path>(&model);
  const std::string file = path ? path->filename() : "model.onnx";
  if (is_connections_file(file))
    fail<OptionError>("{} lists parts; split the model that they came from", file);
  const auto measured = options.costs.empty() ? std::nullopt : std::optional(read_costs(options.costs));
  const SourceFiles files(model);
  Module module = load(std::move(model), name_open_sizes);
  NamedSizes hints = options.hints;
  if (measured) hints.insert(measured->sizes.begin(), measured->sizes.end());
  if (measured && !options.sample.empty())
    fail<OptionError>("give a file of costs or a typical request, not both");
  const TypicalRequest request(Signature(*module.graph), hints, options.sample, forced_sizes(*module.graph));

  PassRunner run(module);
  run("separate-dequantizers", separate_dequantizers, options.cuts);
  std::map<std::string, int64_t> rewritten;
  Assignment assignment = assign(module, options, rewritten);
  place_quantized_groups(module, !options.device_profile.empty(), assignment);
  run("fold-misplaced-constant-work", fold_misplaced_constant_work, assignment);
  CostedParts costed(module, request);
  ModelParts& parts = costed.parts();
  join_quantized_groups(parts, options.cuts);
  assignment.narrow_to(parts.constant_work().others());
  if (has_training_info(module)) {
    assignment.warnings.emplace_back(
        "the model's training_info is true only of the whole, so the parts have none");
    drop_training_info(module);
  }
  std::vector<double> stage_seconds;
  // Times on this machine tell nothing of another backend.
  if (measured)
    costed.adopt(*measured, assignment.warnings);
  else if (options.stages > 1 && !options.only_estimates && assignment.backends.size() == 1)
    stage_seconds = costed.measure_stages({std::vector<double>(options.stages, 1), max_weight_bytes(options)},
                                          assignment.warnings);
  else if (options.stages > 1 || !options.max_weights.empty())
    costed.estimate_kernels();

  const Partition partition = split_dataflow(parts.flow(), assignment, options);
  SplitReport report = report_on(file, partition, assignment);
  report.rewritten = std::move(rewritten);
  report.sizes = request.sizes;
  report.lost_sizes = costed.loss();
  report.stage_seconds = std::move(stage_seconds);
  std::optional<PartsDraft> draft;
  extract_parts(parts, partition, folder ? &draft.emplace(*folder, files) : nullptr, report);
  if (draft) draft->commit(connections_of(interface_of(*module.graph, file), report));
  return report;
}

}  // namespace skewline
