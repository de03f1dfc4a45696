#include "backends/runner/runner_backend.h"

#include <algorithm>
#include <chrono>
#include <exception>

#include "backends/exclusive_copy.h"
#include "backends/result_check.h"
#include "base/text.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

/// Says which part it was that the user's code failed on. What that threw is nested in the error.
template <class Work>
auto blaming(const std::string& what, const Work& work) try {
  return work();
} catch (const std::exception& error) {
  std::throw_with_nested(Error(text("{}: {}", what, error.what())));
} catch (...) {
  std::throw_with_nested(Error(what));
}

std::string label_of(const SealedPart& part) {
  return text("the runner of {}", std::filesystem::path(part.file).filename().string());
}

struct OpenPart {
  /// By replica.
  std::vector<Runner> runners;
  /// By name, the model's own values for the inputs that a request may leave out.
  std::map<std::string, Tensor> defaults;
  /// A plan compiles a part once for each replica, so taking turns gives each its own runner.
  mutable size_t turn = 0;
};

class RunnerProgram final : public Program {
 public:
  RunnerProgram(const Graph& graph, const OpenPart& open, Device& device)
      : RunnerProgram(graph, *graph.nodes().front(), open, device) {}

  std::vector<Datum> run(std::span<const Datum> inputs) override {
    const auto start = std::chrono::steady_clock::now();
    const Feed feed = feed_of(inputs);
    const Feed given = blaming(label_ + " failed", [&] { return runner_(feed); });
    std::vector<Datum> results;
    results.reserve(outputs_.size());
    // A runtime may give a view of its own buffer, which it writes again for the next request.
    for (const std::string& name : outputs_) results.push_back(exclusive_copy(result_named(name, given)));
    if (const auto misfit = check_.first_misfit(inputs, results))
      fail("{} gave '{}' as {}, but it must be {}", label_, outputs_[misfit->result], misfit->found,
           misfit->expected);
    if (device_.profile)
      device_.profile->push_back(
          {label_, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()});
    return results;
  }

 private:
  RunnerProgram(const Graph& graph, const Node& node, const OpenPart& open, Device& device)
      : runner_(open.runners[open.turn++ % open.runners.size()]),
        defaults_(open.defaults),
        device_(device),
        check_(graph) {
    const SealedPart part = SealedPart::of(node);
    label_ = label_of(part);
    // Simplifying the parts before may have made an input constant, or two of them one.
    const std::vector<Value*> ports = graph.inputs();
    for (size_t slot = 0; const Value* input : node.inputs()) {
      const std::string& name = part.inputs[slot++];
      if (input->is_constant())
        constants_[name] = input->tensor;
      else
        inputs_.emplace_back(name, std::ranges::find(ports, input) - ports.begin());
    }
    const std::vector<Value*> results = node.outputs();
    for (const Value* output : graph.outputs())
      outputs_.push_back(part.outputs[std::ranges::find(results, output) - results.begin()]);
  }

  /// Some runtimes take an input with a default for a constant, so it is given only where it was replaced.
  bool is_default(const std::string& name, const Datum& value) const {
    const auto found = defaults_.find(name);
    return found != defaults_.end() && value.kind() == Datum::Kind::Tensor &&
           TensorStorage::identity(value.tensor()) == TensorStorage::identity(found->second);
  }

  Feed feed_of(std::span<const Datum> inputs) const {
    Feed feed = constants_;
    for (const auto& [name, port] : inputs_) {
      if (!is_default(name, inputs[port])) feed[name] = inputs[port];
    }
    return feed;
  }

  const Datum& result_named(const std::string& name, const Feed& given) const {
    if (const auto found = given.find(name); found != given.end()) return found->second;
    const auto quoted_name = [](const auto& entry) { return in_quotes(entry.first); };
    fail("{} did not give '{}', but {}", label_, name,
         given.empty() ? "nothing" : "only " + join(given, quoted_name));
  }

  const Runner& runner_;
  const std::map<std::string, Tensor>& defaults_;
  Device& device_;
  ResultCheck check_;
  std::string label_;
  Feed constants_;
  /// Each with the number of its port.
  std::vector<std::pair<std::string, size_t>> inputs_;
  std::vector<std::string> outputs_;
};

class RunnerBackend final : public Backend {
 public:
  std::string_view name() const override { return "runner"; }
  bool supports(const Node& node) const override { return is_sealed(node); }

  std::unique_ptr<Program> compile(Module part, Device& device, const WeightStore&) const override {
    const std::string file = SealedPart::of(*part.graph->nodes().front()).file;
    const auto found = parts_.find(file);
    if (found == parts_.end()) fail("no runner has opened {}", file);
    return std::make_unique<RunnerProgram>(*part.graph, found->second, device);
  }

  void open(const Node& node, const RunnerFactories& factories, size_t replicas) {
    const SealedPart part = SealedPart::of(node);
    const auto factory =
        std::ranges::find(factories, part.backend, [](const auto& entry) { return lower_case(entry.first); });
    OpenPart& open = parts_[part.file];
    while (open.runners.size() < replicas) {
      const auto make = [&] { return factory->second(part.file); };
      if (!open.runners.emplace_back(blaming(label_of(part) + " could not be made", make)))
        fail<OptionError>("{} is empty", label_of(part));
    }
    for (const Port& port : node.graph().input_ports()) {
      if (port.fallback) open.defaults[port.name] = port.fallback;
    }
  }

 private:
  /// By file.
  std::map<std::string, OpenPart> parts_;
};

}  // namespace

const Backend& runner_backend() {
  static const RunnerBackend kBackend{};
  return kBackend;
}

std::shared_ptr<const Backend> open_runners(const Graph& graph, const RunnerFactories& factories,
                                            size_t replicas) {
  const auto backend = std::make_shared<RunnerBackend>();
  for (const Node* node : graph.nodes()) {
    if (is_sealed(*node)) backend->open(*node, factories, replicas);
  }
  return backend;
}

}  // namespace skewline
