#include "tools/compare.h"

#include <cmath>
#include <set>

#include "backends/backend.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "device/cores.h"
#include "ir/copy.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/calls.h"
#include "ops/op_info.h"
#include "tools/sample_inputs.h"

namespace skewline {
namespace {

using NamedResults = std::vector<std::pair<std::string, Datum>>;

/// A model in unoptimized ONNX Runtime.
class Reference {
 public:
  /// With `is_traced`, every named tensor of the main graph is a result too, in the order of computing.
  Reference(const Module& model, bool is_traced, Device& device) : signature_(*model.graph) {
    Module module = clone(model);
    inline_functions(module);
    Graph& graph = *module.graph;
    // Two models draw the same numbers at nodes whose results have the same name.
    graph.for_each_node([](Node& node) {
      if (node.output_count() > 0) seed_if_unseeded(node, std::hash<std::string>{}(node.output()->name));
    });
    if (is_traced) trace(graph);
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

/// A share of the largest finite value. Rewrites reorder sums, so single elements cannot be held to their own
/// size.
double tolerance_of(DType dtype) {
  return dtype == DType::Float64 ? 1e-9 : dtype == DType::Float32 ? 1e-4 : 1e-2;
}

/// Each of these is empty if the two agree.
std::string how_tensors_differ(const Tensor& a, const Tensor& b) {
  const auto type = [](const Tensor& t) { return Type{t.dtype(), shape_from(t.shape())}.to_string(); };
  if (type(a) != type(b)) return text("it is {} in the first model and {} in the second", type(a), type(b));
  if (identical(a, b)) return "";
  const auto left = numbers_of(a);
  const auto right = numbers_of(b);
  if (!left) return "its elements are not the same";
  double allowed = 0;
  for (const double x : *left)
    allowed = std::max(allowed,
                       is_float(a.dtype()) && std::isfinite(x) ? std::abs(x) * tolerance_of(a.dtype()) : 0);
  for (size_t i = 0; i < left->size(); ++i) {
    const double x = (*left)[i];
    const double y = (*right)[i];
    if (x != y && !(std::abs(x - y) <= allowed) && !(std::isnan(x) && std::isnan(y)))
      return text("element {} is {:.7g} in the first model and {:.7g} in the second", i, x, y);
  }
  return is_float(a.dtype()) ? "" : "its elements are not the same";
}

std::string how_they_differ(const Datum& a, const Datum& b) {
  if (a.kind() != b.kind() || a.items().size() != b.items().size())
    return "it is not of the same kind or length";
  if (a.kind() == Datum::Kind::Tensor) return how_tensors_differ(a.tensor(), b.tensor());
  for (size_t index = 0; index < a.items().size(); ++index) {
    if (const std::string how = how_they_differ(a.items()[index], b.items()[index]); !how.empty())
      return text("in item {}, {}", index, how);
  }
  return "";
}

std::optional<Difference> first_difference(const NamedResults& a, const NamedResults& b) {
  const std::map<std::string, Datum> theirs(b.begin(), b.end());
  for (const auto& [name, datum] : a) {
    const auto twin = theirs.find(name);
    const std::string how = twin == theirs.end() ? "" : how_they_differ(datum, twin->second);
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

/// Sizes that differ show a mix-up of axes. Equal and round ones suit models that take no others.
std::vector<Feed> trial_feeds(const Signature& a, const Signature& b) {
  struct Trial {
    int64_t leading;
    int64_t other;
    bool is_staggered;
  };
  // Where only the second model fixes a size, both get that size.
  NamedSizes fixed;
  for (const Port& port : a.ports()) {
    const auto twin = std::ranges::find(b.ports(), port.name, &Port::name);
    for (int axis = 0;
         twin != b.ports().end() && axis < std::min(port.declared.rank(), twin->declared.rank()); ++axis) {
      const std::string* name = port.declared.dim(axis).name();
      if (name && twin->declared.dim(axis).is_constant()) fixed[*name] = twin->declared.dim(axis).value();
    }
  }
  std::vector<Feed> feeds;
  for (const Trial trial : {Trial{2, 5, true}, {3, 37, true}, {1, 1, false}, {1, 64, false}}) {
    NamedSizes sizes = a.typical_sizes(fixed, trial.leading, trial.other);
    int64_t step = 0;
    for (auto& [name, size] : sizes)
      size += trial.is_staggered && !fixed.contains(name) && size == trial.other ? step++ : 0;
    feeds.push_back(sample_inputs(a, sizes, feeds.size()));
  }
  return feeds;
}

}  // namespace

std::optional<Difference> compare_models(const Module& a, const Module& b, const std::optional<Feed>& feed) {
  if (auto difference = interface_difference(Signature(*a.graph), Signature(*b.graph))) return difference;
  Device device({"verify", static_cast<int>(allowed_cores().size())});
  const Reference first(a, false, device);
  const Reference second(b, false, device);
  std::string refusal;
  bool any_ran = false;
  for (const Feed& inputs : feed ? std::vector{*feed} : trial_feeds(first.signature(), second.signature())) {
    NamedResults expected;
    try {
      expected = first.run(inputs);
    } catch (const Error& error) {
      refusal = error.what();
      continue;
    }
    any_ran = true;
    std::optional<Difference> difference;
    try {
      difference = first_difference(expected, second.run(inputs));
      if (!difference) continue;
      difference =
          first_difference(Reference(a, true, device).run(inputs), Reference(b, true, device).run(inputs))
              .value_or(*difference);
    } catch (const Error& error) {
      if (!difference)
        difference = Difference{"", text("the second model fails where the first runs: {}", error.what())};
    }
    const NamedSizes sizes = first.signature().sizes_of(first.signature().bind(inputs));
    if (!sizes.empty()) difference->description += text(" (with {})", show_sizes(sizes));
    return difference;
  }
  if (!any_ran)
    fail("the first model does not run on {}: {}",
         feed ? "the given inputs" : "drawn inputs, so give some of your own", refusal);
  return std::nullopt;
}

std::optional<Difference> verify(ModelSource a, ModelSource b, const std::optional<Feed>& feed) {
  const Module first = load(std::move(a));
  return compare_models(first, load(std::move(b)), feed);
}

}  // namespace skewline
