#include "tools/compare.h"

#include <cmath>
#include <set>

#include "backends/backend.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "device/cores.h"
#include "device/cpu_quota.h"
#include "formats/connections.h"
#include "ir/copy.h"
#include "ops/calls.h"
#include "ops/infer.h"
#include "ops/op_info.h"
#include "tools/differences.h"
#include "tools/request_stack.h"
#include "tools/trial_inputs.h"

namespace skewline {
namespace {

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

Reference opened(const Module& model, std::string_view which, Device& device) try {
  return {model, false, device};
} catch (const ModelError& error) {
  fail<ModelError>("the {} model: {}", which, error.what());
}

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

/// Two models of one interface, or a model and its exported pipeline, ready to run.
class Comparison {
 public:
  Comparison(const Module& original, const Module& other)
      : a_(without_functions(original)), b_(without_functions(other)), unseen_(outputs_to_see(*a_.graph)) {
    if (is_exported_pipeline(other) && !is_exported_pipeline(original)) stack_.emplace(other);
  }

  std::optional<Difference> run(const std::optional<Feed>& feed, std::optional<double> share) {
    for (const auto& [inputs, slack] : feed ? std::vector{Trial{*feed}} : trials_for(a_, stack_ ? a_ : b_)) {
      const Tolerance tolerance{share, slack};
      std::optional<Difference> difference = stack_ ? on_stacks(inputs, tolerance) : on(inputs, tolerance);
      if (!difference) continue;
      const NamedSizes sizes = first_.signature().sizes_of(first_.signature().bind(inputs));
      if (!sizes.empty()) difference->description += text(" (with {})", show_sizes(sizes));
      return difference;
    }
    const char* tried = feed ? "the given inputs" : "drawn inputs, so give verify some of your own";
    if (!any_ran_) fail("the first model does not run on {}: {}", tried, refusal_);
    if (!unseen_.empty())
      fail("cannot tell whether the models agree: the output '{}' has no finite element on {}",
           *unseen_.begin(), tried);
    return std::nullopt;
  }

 private:
  /// Nothing if the first model refuses the inputs.
  std::optional<RequestStack::Case> expect(FunctionRef<RequestStack::Case()> make_case) try {
    RequestStack::Case made = make_case();
    any_ran_ = true;
    for (const auto& [name, datum] : made.outputs) {
      if (unseen_.contains(name) && is_telling(datum)) unseen_.erase(name);
    }
    return made;
  } catch (const Error& error) {
    if (refusal_.empty()) refusal_ = error.what();
    return std::nullopt;
  }

  std::optional<Difference> check_outputs(const RequestStack::Case& expected,
                                          const Tolerance& tolerance) const try {
    return first_difference(expected.outputs, second_.run(expected.inputs), tolerance);
  } catch (const Error& error) {
    return Difference{"", text("the second model fails where the first runs: {}", error.what())};
  }

  std::optional<Difference> on(const Feed& inputs, const Tolerance& tolerance) {
    const auto expected = expect([&] { return RequestStack::Case{inputs, first_.run(inputs)}; });
    std::optional<Difference> difference = expected ? check_outputs(*expected, tolerance) : std::nullopt;
    if (!difference || difference->tensor.empty()) return difference;
    try {
      return first_difference(Reference(a_, true, device_).run(inputs),
                              Reference(b_, true, device_).run(inputs), tolerance)
          .value_or(*difference);
    } catch (const Error&) {
      return difference;
    }
  }

  /// A stack that is too short to fill the pipeline takes another way through it.
  std::optional<Difference> on_stacks(const Feed& inputs, const Tolerance& tolerance) {
    for (const int64_t count : {int64_t{1}, stack_->filling_count()}) {
      const auto expected = expect([&] {
        return stack_->make_case(inputs, count, [&](const Feed& request) { return first_.run(request); });
      });
      if (!expected) break;
      if (std::optional<Difference> difference = check_outputs(*expected, tolerance)) {
        difference->description += text(", on a stack of {}", count);
        return difference;
      }
    }
    return std::nullopt;
  }

  Module a_;
  Module b_;
  Device device_{{"verify", threads_within_quota(allowed_cores().size())}};
  Reference first_ = opened(a_, "first", device_);
  Reference second_ = opened(b_, "second", device_);
  std::optional<RequestStack> stack_;
  std::set<std::string> unseen_;
  std::string refusal_;
  bool any_ran_ = false;
};

}  // namespace

ModelSource model_or_parts(ModelSource source) {
  const auto* folder = std::get_if<std::filesystem::path>(&source);
  std::error_code error;
  if (!folder || !std::filesystem::is_directory(*folder, error)) return source;
  std::set<std::string> lists;
  for (const auto& entry : std::filesystem::directory_iterator(*folder, error)) {
    if (is_connections_file(entry.path())) lists.insert(entry.path().filename());
  }
  if (error) fail<ModelError>("cannot read the folder {}: {}", folder->string(), error.message());
  if (lists.empty())
    fail<ModelError>("the folder {} holds no parts: it has no .conn.json file", folder->string());
  if (lists.size() > 1)
    fail<ModelError>("the folder {} holds the parts of several models; name one of {}", folder->string(),
                     join(lists));
  return *folder / *lists.begin();
}

void check_tolerance(std::optional<double> tolerance) {
  if (tolerance && !(*tolerance >= 0 && std::isfinite(*tolerance)))
    fail<OptionError>("the tolerance must be a number from 0 up, not {}", *tolerance);
}

std::optional<Difference> compare_models(const Module& original, const Module& other,
                                         const std::optional<Feed>& feed, std::optional<double> share) {
  check_tolerance(share);
  if (auto difference = interface_difference(Signature(*original.graph), Signature(*other.graph)))
    return difference;
  if (is_exported_pipeline(original) && !is_exported_pipeline(other))
    fail<OptionError>(
        "the first model is an exported pipeline and the second is not; give the pipeline second");
  return Comparison(original, other).run(feed, share);
}

std::optional<Difference> verify(ModelSource a, ModelSource b, const std::optional<Feed>& feed,
                                 std::optional<double> tolerance) {
  const Module first = load(model_or_parts(std::move(a)));
  return compare_models(first, load(model_or_parts(std::move(b))), feed, tolerance);
}

}  // namespace skewline
