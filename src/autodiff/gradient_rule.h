#pragma once

#include <unordered_map>
#include <unordered_set>

#include "autodiff/terms.h"

namespace skewline::train {

class Differentiator;

/// The gradients of one graph, while they are being summed.
struct Tape {
  /// The values that depend on a chosen weight.
  std::unordered_set<const Value*> active{};
  /// All that has reached each value so far.
  std::unordered_map<const Value*, Value*> sums{};
  /// Whether operators that exist only in memory may be used.
  bool is_for_our_kernels = false;
};

/// What a rule sees of one node. It may compute more than is wanted, since what nothing reads is dropped.
class Backward {
 public:
  Backward(Builder& builder, Tape& tape, Differentiator* differentiator = nullptr)
      : builder_(builder), tape_(tape), differentiator_(differentiator) {}

  Node& node() const { return builder_.root(); }
  const Attributes& attributes() const { return node().attributes; }
  bool may_use_our_kernels() const { return tape_.is_for_our_kernels && x()->dtype == DType::Float32; }
  /// For the subgraphs of the node. A rule that only spells out has none.
  Differentiator& differentiator() const { return *differentiator_; }

  /// False for an omitted input.
  Term x(size_t slot = 0) const { return {&builder_, node().input(slot)}; }
  Term y(size_t index = 0) const { return {&builder_, node().output(index)}; }
  /// The gradient of an output.
  Term dy(size_t index = 0) const { return so_far(y(index)); }
  /// Whether any has come. Otherwise it is zeros.
  bool is_reached(size_t index) const { return tape_.sums.contains(node().output(index)); }
  /// Adds the operator's optional second output, if the node lacks it.
  Term second_output() const;

  bool wants(Term operand) const { return tape_.active.contains(operand.value); }
  bool wants(size_t slot) const { return wants(x(slot)); }
  /// Adds to the gradient of an input, or of a value that a subgraph reads.
  void give(Term operand, Term gradient);
  void give(size_t slot, Term gradient) { give(x(slot), gradient); }
  /// The same for an input that was broadcast to the shape of `gradient`.
  void give_summed(size_t slot, Term gradient);
  /// The same for a gradient that touches few elements: `add` gets the sum so far, and returns the new one.
  void give_sparse(size_t slot, FunctionRef<Term(Term)> add);

 private:
  Term so_far(Term x) const;
  void set_sum(const Value* x, Term total);

  Builder& builder_;
  Tape& tape_;
  Differentiator* differentiator_;
};

/// How gradients pass through some operators. A rule throws an Error that says which form it cannot handle.
struct GradientRule {
  static constexpr size_t kAllInputs = SIZE_MAX;

  std::vector<std::string_view> types;
  /// How many inputs, from the first, the result varies smoothly with.
  size_t smooth_inputs = 0;
  void (*backward)(Backward&) = nullptr;
  /// Instead of that: the outputs, computed by operators that have rules.
  std::vector<Term> (*spell_out)(const Backward&) = nullptr;
  /// The domain of the `types`.
  std::string_view domain{};
  /// Whether `backward` takes the gradients of outputs after the first too.
  bool serves_all_outputs = false;
};

/// Null if the operator has none.
const GradientRule* find_gradient_rule(const Operator& op);

/// Those that a file can hold and that have a rule of their own.
std::vector<std::string> differentiable_operators();

// The families, each in a file under rules/.
std::vector<GradientRule> elementwise_gradients();
std::vector<GradientRule> movement_gradients();
std::vector<GradientRule> reduction_gradients();
std::vector<GradientRule> matrix_gradients();
std::vector<GradientRule> window_gradients();
std::vector<GradientRule> composite_gradients();
std::vector<GradientRule> resize_gradients();
std::vector<GradientRule> contributed_gradients();
std::vector<GradientRule> attention_gradients();
std::vector<GradientRule> rotary_gradients();
std::vector<GradientRule> recurrent_gradients();
std::vector<GradientRule> control_gradients();

}  // namespace skewline::train
