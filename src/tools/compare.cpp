#include "tools/compare.h"

#include <cmath>
#include <set>

#include "backends/backend.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "device/cores.h"
#include "device/cpu_quota.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "ops/op_info.h"
#include "tools/differences.h"
#include "tools/trial_inputs.h"

namespace skewline {
namespace {

using NamedResults = std::vector<std::pair<std::string, Datum>>;

/// A model without functions, in unoptimized ONNX Runtime.
class Reference {
 public:
  /// With `is_traced`, every named tensor of the main graph is a result too, in the order of computing.
  Reference(const Module& model, bool is_traced, Device& device) : signature_(*model.graph) {
    Module module = clone(model);
    Graph& graph = *module.graph;
    // Two models draw the same numbers at nodes whose results have the same name.
    graph.for_each_node([](Node& node) {
      if (node.output_count() > 0) seed_if_unseeded(node, std::hash<std::string>{}(node.output()->name));
    });
    if (is_traced) trace(graph);
    // ONNX Runtime drops these itself, and then misses them.
    graph.for_each_graph([](Graph& scope) { scope.drop_unused_constants(); });
    for (const Port& port : graph.output_ports()) names_.push_back(port.name);
    program_ = compile_for_reference(std::move(module), device);
  }

  const Signature& signature() const { return signature_; }

  NamedResults run(const Feed& feed) const {
    const std::vector<Datum> outputs = program_->run(signature_.bind(feed));
    NamedResults results;
    for (size_t index = 0; index < outputs.size(); ++index)
      results.emplace_back(names_[index], outputs[index]);
    return results;
  }

 private:
  static void trace(Graph& graph) {
    graph.clear_outputs();
    for (const Node* node : graph.nodes()) {
      for (Value* output : node->outputs()) {
        if (output->is_tensor() && !output->name.empty()) graph.add_output({output->name, *output}, output);
      }
    }
  }

  Signature signature_;
  std::vector<std::string> names_;
  std::unique_ptr<Program> program_;
};

std::optional<Difference> first_difference(const NamedResults& a, const NamedResults& b,
                                           const Tolerance& tolerance) {
  const std::map<std::string, Datum> theirs(b.begin(), b.end());
  for (const auto& [name, datum] : a) {
    const auto twin = theirs.find(name);
    const std::string how = twin == theirs.end() ? "" : how_they_differ(datum, twin->second, tolerance);
    if (!how.empty()) return Difference{name, text("'{}' is the first tensor that differs: {}", name, how)};
  }
  return std::nullopt;
}

std::optional<Difference> interface_difference(const Signature& a, const Signature& b) {
  for (const bool is_input : {true, false}) {
    const auto names = [&](const Signature& signature) {
      std::set<std::string> all;
      for (const ValueInfo& info : is_input ? signature.inputs() : signature.outputs()) {
        if (!info.has_default) all.insert(info.name);
      }
      return all;
    };
    std::vector<std::string> unmatched;
    std::ranges::set_symmetric_difference(names(a), names(b), std::back_inserter(unmatched));
    if (!unmatched.empty())
      return Difference{unmatched[0], text("only one of the models has the {} '{}'",
                                           is_input ? "input" : "output", unmatched[0])};
  }
  return std::nullopt;
}

Module without_functions(const Module& model) {
  Module module = clone(model);
  if (module.functions.empty()) return module;
  inline_functions(module);
  check_and_infer(module);
  return module;
}

/// The outputs that other inputs could give other elements.
std::set<std::string> outputs_to_see(const Graph& graph) {
  std::set<std::string> names;
  for (size_t index = 0; index < graph.outputs().size() && !graph.input_ports().empty(); ++index) {
    const Value& output = *graph.outputs()[index];
    const bool is_always_empty = output.shape && std::ranges::count(*output.shape, Dim(0)) > 0;
    if (!output.is_constant() && !is_always_empty) names.insert(graph.output_ports()[index].name);
  }
  return names;
}

}  // namespace

void check_tolerance(std::optional<double> tolerance) {
  if (tolerance && !(*tolerance >= 0 && std::isfinite(*tolerance)))
    fail<OptionError>("the tolerance must be a number from 0 up, not {}", *tolerance);
}

std::optional<Difference> compare_models(const Module& original, const Module& other,
                                         const std::optional<Feed>& feed, std::optional<double> share) {
  check_tolerance(share);
  if (auto difference = interface_difference(Signature(*original.graph), Signature(*other.graph)))
    return difference;
  const Module a = without_functions(original);
  const Module b = without_functions(other);
  Device device({"verify", threads_within_quota(allowed_cores().size())});
  const Reference first(a, false, device);
  const Reference second(b, false, device);
  std::set<std::string> unseen = outputs_to_see(*a.graph);
  std::string refusal;
  bool any_ran = false;
  for (const auto& [inputs, slack] : feed ? std::vector{Trial{*feed}} : trials_for(a, b)) {
    NamedResults expected;
    try {
      expected = first.run(inputs);
    } catch (const Error& error) {
      if (refusal.empty()) refusal = error.what();
      continue;
    }
    any_ran = true;
    for (const auto& [name, datum] : expected) {
      if (unseen.contains(name) && is_telling(datum)) unseen.erase(name);
    }
    const Tolerance tolerance{share, slack};
    std::optional<Difference> difference;
    try {
      difference = first_difference(expected, second.run(inputs), tolerance);
      if (!difference) continue;
      difference = first_difference(Reference(a, true, device).run(inputs),
                                    Reference(b, true, device).run(inputs), tolerance)
                       .value_or(*difference);
    } catch (const Error& error) {
      if (!difference)
        difference = Difference{"", text("the second model fails where the first runs: {}", error.what())};
    }
    const NamedSizes sizes = first.signature().sizes_of(first.signature().bind(inputs));
    if (!sizes.empty()) difference->description += text(" (with {})", show_sizes(sizes));
    return difference;
  }
  const char* tried = feed ? "the given inputs" : "drawn inputs, so give some of your own";
  if (!any_ran) fail("the first model does not run on {}: {}", tried, refusal);
  if (!unseen.empty())
    fail("cannot tell whether the models agree: the output '{}' has no finite element on {}", *unseen.begin(),
         tried);
  return std::nullopt;
}

std::optional<Difference> verify(ModelSource a, ModelSource b, const std::optional<Feed>& feed,
                                 std::optional<double> tolerance) {
  const Module first = load(std::move(a));
  return compare_models(first, load(std::move(b)), feed, tolerance);
}

}  // namespace skewline
