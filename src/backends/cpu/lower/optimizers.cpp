#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/lower/definitions.h"

// The optimizers of ONNX's training domain. Each takes a rate and a count of steps, then some weights, their
// gradients and their states, and gives the new weights and states.
namespace skewline::cpu {
namespace {

constexpr size_t kFirstWeight = 2;

size_t states_of(const Node& node) { return node.type == "Adam" ? 2 : 1; }

class StepWriter {
 public:
  StepWriter(const Node& node, Builder& b)
      : node_(node),
        b_(b),
        dtype_(node.input(kFirstWeight)->dtype),
        rate_(cast(node.input(0), dtype_, b)),
        steps_(cast(node.input(1), dtype_, b)) {}

  std::vector<Value*> write() const {
    const size_t count = node_.output_count() / (1 + states_of(node_));
    std::vector<Value*> results(node_.output_count());
    for (size_t index = 0; index < count; ++index) {
      const auto operand = [&](size_t kind) { return node_.input(kFirstWeight + kind * count + index); };
      Value* gradient = blend(setting("norm_coefficient", 0), operand(0), number(1), operand(1));
      const std::vector<Value*> fresh =
          node_.type == "Adam"      ? adam(operand(0), gradient, operand(2), operand(3))
          : node_.type == "Adagrad" ? adagrad(operand(0), gradient, operand(2))
                                    : momentum(operand(0), gradient, operand(2));
      for (size_t kind = 0; kind < fresh.size(); ++kind) results[kind * count + index] = fresh[kind];
    }
    return results;
  }

 private:
  Value* number(double value) const { return b_.scalar(dtype_, value); }
  Value* setting(const char* name, float absent) const { return number(node_.attributes.real(name, absent)); }
  Value* rest_of(Value* share) const { return b_.op("Sub", {number(1), share}); }
  Value* blend(Value* a, Value* x, Value* c, Value* y) const {
    return b_.op("Add", {b_.op("Mul", {a, x}), b_.op("Mul", {c, y})});
  }
  Value* after_first_step(Value* later, Value* first) const {
    return b_.op("Where", {b_.op("Greater", {steps_, number(0)}), later, first});
  }
  Value* descend(Value* weight, Value* rate, Value* direction, Value* squares = nullptr) const {
    if (squares)
      direction =
          b_.op("Div", {direction, b_.op("Add", {b_.op("Sqrt", {squares}), setting("epsilon", 1e-6F)})});
    return b_.op("Sub", {weight, b_.op("Mul", {rate, direction})});
  }

  std::vector<Value*> momentum(Value* weight, Value* gradient, Value* velocity) const {
    Value* alpha = setting("alpha", 0);
    velocity = blend(alpha, velocity, after_first_step(setting("beta", 0), number(1)), gradient);
    const bool looks_ahead = node_.attributes.string("mode", "") == "nesterov";
    return {descend(weight, rate_, looks_ahead ? blend(alpha, velocity, number(1), gradient) : velocity),
            velocity};
  }

  std::vector<Value*> adagrad(Value* weight, Value* gradient, Value* squares) const {
    squares = blend(number(1), squares, gradient, gradient);
    Value* rate = b_.op("Div", {rate_, blend(number(1), number(1), steps_, setting("decay_factor", 0))});
    return {descend(weight, rate, gradient, squares), squares};
  }

  std::vector<Value*> adam(Value* weight, Value* gradient, Value* mean, Value* squares) const {
    Value* alpha = setting("alpha", 0.9F);
    Value* beta = setting("beta", 0.999F);
    mean = blend(alpha, mean, rest_of(alpha), gradient);
    squares = blend(beta, squares, rest_of(beta), b_.op("Mul", {gradient, gradient}));
    Value* correction = b_.op("Div", {b_.op("Sqrt", {rest_of(b_.op("Pow", {beta, steps_}))}),
                                      rest_of(b_.op("Pow", {alpha, steps_}))});
    Value* moved = descend(weight, after_first_step(b_.op("Mul", {rate_, correction}), rate_), mean, squares);
    return {b_.op("Mul", {moved, rest_of(setting("norm_coefficient_post", 0))}), mean, squares};
  }

  const Node& node_;
  Builder& b_;
  DType dtype_;
  Value* rate_;
  Value* steps_;
};

bool has_all_states(const Node& node) {
  const size_t count = node.output_count() / (1 + states_of(node));
  if (count == 0 || node.output_count() != count * (1 + states_of(node)) ||
      node.inputs().size() != kFirstWeight + count + node.output_count())
    return false;
  return std::ranges::all_of(std::span(node.inputs()).subspan(kFirstWeight), [&](const Value* operand) {
    return operand && is_wide_float(operand->dtype) && operand->dtype == node.input(kFirstWeight)->dtype;
  });
}

Replacement spell_out_step(Node& node, Builder& b) { return StepWriter(node, b).write(); }

}  // namespace

std::vector<Lowering> optimizer_lowerings() {
  return {{"spell-out-optimizer",
           {"Momentum", "Adagrad", "Adam"},
           has_all_states,
           spell_out_step,
           "ai.onnx.preview.training"}};
}

}  // namespace skewline::cpu
