#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"
#include "ir/copy.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ir/tensor_storage.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

/// Results from this size on stay recipes until they are written or packed.
constexpr size_t kDeferredBytes = size_t{64} << 10;
/// Bounds the depth of recipes, and how often a shared one is computed.
constexpr int kMaxRecipeSteps = 16;
/// Less than what a node, with its names, takes in a file.
constexpr size_t kNodeBytes = 64;

size_t stored_size(const Tensor& tensor) {
  if (tensor.dtype() != DType::String) return tensor.byte_size();
  size_t total = 0;
  for (const std::string& element : tensor.strings()) total += element.size() + 2;
  return total;
}

/// How many bytes of results the node may turn into.
size_t room_for_results(const Node& node, const Builder& builder) {
  size_t room = kNodeBytes + builder.options().max_growth;
  for (size_t slot = 0; slot < node.inputs().size(); ++slot) {
    const Value* input = node.input(slot);
    if (!input || !input->sparse_form.empty() || input->uses().front().slot != slot) continue;
    if (std::ranges::all_of(input->uses(), [&](const Use& use) { return use.node == &node; }))
      room += stored_size(input->tensor);
  }
  return room;
}

/// Nothing if a shape is known only once the node has run.
std::optional<double> result_bytes(const Node& node) {
  double total = 0;
  for (const Value* output : node.outputs()) {
    const auto sizes = output->sizes();
    if (!sizes) return std::nullopt;
    double count = 1;
    for (const int64_t size : *sizes) count *= static_cast<double>(size);
    total += count * (output->dtype == DType::String ? 1 : bit_width(output->dtype) / 8.0);
  }
  return total;
}

/// Operators that cannot fail once their shapes are right, so that they may run later.
bool is_safe_to_defer(const Node& node) {
  return (has_trait(node, Trait::Elementwise) && is_float(node.output()->dtype)) || node.is("Transpose") ||
         node.is("Concat") || node.is("Slice");
}

Tensor defer(const Node& node, const std::vector<Tensor>& inputs, const Evaluator::Computation& compute) {
  int steps = 1;
  for (const Tensor& input : inputs) steps += input ? TensorStorage::recipe_steps(input) : 0;
  if (steps > kMaxRecipeSteps) return compute(inputs)[0];
  const auto recipe = [inputs, compute] {
    std::vector<Tensor> sources;
    for (const Tensor& input : inputs) sources.push_back(input ? TensorStorage::transient(input) : input);
    Tensor result = compute(sources)[0];
    for (const Tensor& source : sources) {
      if (source) TensorStorage::release_pages(source);
    }
    return result;
  };
  return TensorStorage::deferred(node.output()->dtype, node.output()->sizes().value(), recipe, steps);
}

bool can_be_computed_ahead(const Node& node) {
  // A pair of these tells a runtime to compute in integers, which a float weight would not.
  if (node.type == "DequantizeLinear" || node.type == "QuantizeLinear" || node.is_internal()) return false;
  return std::ranges::all_of(node.outputs(), &Value::is_tensor) && node.subgraphs().empty() &&
         is_deterministic(node);
}

bool is_foldable(const Node& node) {
  return std::ranges::all_of(node.inputs(),
                             [](const Value* input) { return !input || input->is_constant(); }) &&
         can_be_computed_ahead(node);
}

std::vector<Tensor> evaluate(const Node& node, std::optional<double> bytes, const Evaluator& evaluator) try {
  std::vector<Tensor> inputs;
  for (const Value* input : node.inputs()) inputs.push_back(input ? input->tensor : Tensor());
  if (has_trait(node, Trait::View) && bytes) return {inputs[0].reshaped(node.output()->sizes().value())};
  const Evaluator::Computation compute = evaluator.prepare(node);
  if (bytes >= kDeferredBytes && is_safe_to_defer(node)) return {defer(node, inputs, compute)};
  return compute(inputs);
} catch (const Error&) {
  // The node stays, and fails when it runs, if it ever does.
  return {};
}

/// What is computed from a weight is one, but not what a lone factor among the initializers has only scaled.
bool reads_a_weight(const Node& node) {
  const bool is_arithmetic = has_trait(node, Trait::Elementwise) && node.inputs().size() > 1;
  return std::ranges::any_of(node.inputs(), [&](const Value* input) {
    return input && input->is_initializer && is_float(input->dtype) && input->rank() > 0 &&
           (input->tensor.size() > 1 || !is_arithmetic);
  });
}

Rule fold_constants() {
  return Rule("fold-constants", "A node whose inputs are all constant is its result, unless that is larger")
      .replace([](Node& node, Builder& b) -> Replacement {
        if (!b.options().evaluator || !is_foldable(node)) return {};
        size_t room = room_for_results(node, b);
        const std::optional<double> bytes = result_bytes(node);
        if (bytes > static_cast<double>(room)) return {};
        const std::vector<Tensor> results = evaluate(node, bytes, *b.options().evaluator);
        const bool is_weight = reads_a_weight(node);
        std::vector<Value*> constants;
        for (const Tensor& result : results) {
          if (result && stored_size(result) > room) return {};
          room -= result ? stored_size(result) : 0;
          constants.push_back(result ? b.constant(result) : nullptr);
          if (result) constants.back()->is_initializer = is_weight;
        }
        return constants;
      });
}

/// A node and all those before it, where they are few and start from constants that are no weights.
class Ancestry {
 public:
  explicit Ancestry(const Node& root) : root_(root) {
    if (!gather(root, 0)) nodes_.clear();
  }

  /// What the file would lose with the root, or 0 if that is not several nodes.
  size_t freed_bytes() const {
    std::unordered_set<const Node*> going;
    const auto goes = [&](const Value* value) {
      return std::ranges::all_of(value->uses(), [&](const Use& use) { return going.contains(use.node); });
    };
    std::unordered_set<const Value*> constants;
    size_t bytes = 0;
    for (size_t index = nodes_.size(); index-- > 0;) {
      const Node* node = nodes_[index];
      if (node != &root_ && !std::ranges::all_of(node->outputs(), goes)) continue;
      going.insert(node);
      for (const Value* operand : node->operands()) {
        if (operand->is_constant() && operand->sparse_form.empty() && goes(operand) &&
            constants.insert(operand).second)
          bytes += stored_size(operand->tensor);
      }
    }
    return going.size() > 1 ? bytes + going.size() * kNodeBytes : 0;
  }

  /// No tensor if some node fails.
  Tensor compute(const Evaluator& evaluator) const try {
    std::unordered_map<const Value*, Tensor> results;
    for (const Node* node : nodes_) {
      std::vector<Tensor> inputs;
      for (const Value* input : node->inputs())
        inputs.push_back(!input ? Tensor() : input->is_constant() ? input->tensor : results[input]);
      const std::vector<Tensor> outputs = evaluator.prepare(*node)(inputs);
      for (size_t index = 0; index < outputs.size(); ++index) results[node->output(index)] = outputs[index];
    }
    return results[root_.output()];
  } catch (const Error&) {
    return {};
  }

 private:
  static constexpr int kMostDepth = 48;
  static constexpr size_t kMostNodes = 256;
  static constexpr double kMostBytes = 1 << 20;

  bool gather(const Node& node, int depth) {
    if (std::ranges::count(nodes_, &node) > 0) return true;
    bytes_ += result_bytes(node).value_or(HUGE_VAL);
    if (bytes_ > kMostBytes || depth > kMostDepth || nodes_.size() > kMostNodes || reads_a_weight(node) ||
        &node.graph() != &root_.graph() || node.placement != root_.placement || node.has_constraints())
      return false;
    for (const Value* input : node.inputs()) {
      if (input && !input->is_constant() && !(input->producer() && gather(*input->producer(), depth + 1)))
        return false;
    }
    nodes_.push_back(&node);
    return can_be_computed_ahead(node);
  }

  const Node& root_;
  /// In an order that can be run.
  std::vector<const Node*> nodes_;
  double bytes_ = 0;
};

/// The same numbers in a byte each, or no tensor if one would change.
Tensor as_bytes(const Tensor& tensor) {
  const auto numbers = numbers_of(tensor);
  const auto fits = [](double number) {
    return number >= INT8_MIN && number <= INT8_MAX && number == std::trunc(number) &&
           (number != 0 || !std::signbit(number));
  };
  if (!numbers || !std::ranges::all_of(*numbers, fits)) return {};
  return Tensor::of(tensor.shape(), std::vector<int8_t>(numbers->begin(), numbers->end()));
}

Rule fold_constant_work() {
  return Rule("fold-constant-work",
              "Nodes that build a constant through larger ones are that constant, or a Cast of it from bytes")
      .replace([](Node& node, Builder& b) -> Replacement {
        const auto sizes = node.output_count() == 1 ? node.output()->sizes() : std::nullopt;
        if (!b.options().evaluator || !sizes) return {};
        const Ancestry work(node);
        const size_t room = work.freed_bytes();
        if (room == 0 || !Dim(static_cast<int64_t>(room)).at_least(product(*node.output()->shape))) return {};
        const Tensor result = work.compute(*b.options().evaluator);
        if (!result) return {};
        if (stored_size(result) <= room) return b.constant(result);
        const Tensor bytes = as_bytes(result);
        if (!bytes || bytes.byte_size() + kNodeBytes > room) return {};
        return b.op("Cast", {b.constant(bytes)}, {{"to", static_cast<int64_t>(result.dtype())}});
      });
}

Rule inline_constant_branch() {
  return Rule("inline-constant-branch", "An If on a constant is the branch that it takes")
      .on({"If"})
      .replace([](Node& node, Builder& b) -> Replacement {
        const auto condition = single_number(node.input(0)->tensor);
        if (!condition) return {};
        const Graph& branch = *node.subgraph(*condition != 0 ? "then_branch" : "else_branch");
        Copier copier(node.graph());
        for (const Node* member : branch.nodes()) {
          // Constants from further out are in scope already.
          for (Value* operand : member->operands()) {
            if (&operand->graph() != &branch) copier.bind(operand, operand);
          }
          b.adopt(copier.copy(*member));
        }
        std::vector<Value*> results;
        for (Value* output : branch.outputs())
          results.push_back(&output->graph() == &branch ? copier[output] : output);
        return results;
      });
}

}  // namespace

RuleSet folding_rules() { return {fold_constants(), fold_constant_work(), inline_constant_branch()}; }

}  // namespace skewline
