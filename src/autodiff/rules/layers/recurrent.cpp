// Each direction of a recurrent layer is one product over all its inputs, and then a Scan.
#include "autodiff/gradient_rule.h"
#include "autodiff/rules/layers/scan.h"
#include "base/text.h"

namespace skewline::train {
namespace {

struct GateFunction {
  std::string_view name;
  Term (*apply)(Term x, float alpha, float beta);
  /// How many of these two it takes. They start as the defaults of the operator of its name.
  int parameters = 0;
  float alpha = 0;
  float beta = 0;
};

constexpr auto kGateFunctions = std::to_array<GateFunction>({
    {"sigmoid", [](Term x, float, float) { return op("Sigmoid", {x}); }},
    {"tanh", [](Term x, float, float) { return op("Tanh", {x}); }},
    {"relu", [](Term x, float, float) { return op("Relu", {x}); }},
    {"softsign", [](Term x, float, float) { return x / (op("Abs", {x}) + 1); }},
    {"softplus", [](Term x, float, float) { return op("Softplus", {x}); }},
    {"leakyrelu", [](Term x, float a, float) { return op("LeakyRelu", {x}, {{"alpha", a}}); }, 1, 0.01F},
    {"thresholdedrelu", [](Term x, float a, float) { return only_where(x > a, x); }, 1, 1},
    {"elu", [](Term x, float a, float) { return op("Elu", {x}, {{"alpha", a}}); }, 1, 1},
    {"affine", [](Term x, float a, float b) { return x * a + b; }, 2, 1, 0},
    {"scaledtanh", [](Term x, float a, float b) { return op("Tanh", {x * b}) * a; }, 2, 1, 1},
    {"hardsigmoid",
     [](Term x, float a, float b) { return op("HardSigmoid", {x}, {{"alpha", a}, {"beta", b}}); }, 2, 0.2F,
     0.5F},
});

/// Those of the first direction, and then those of the second.
std::vector<GateFunction> gate_functions(const Node& node, size_t directions) {
  std::vector<std::string> names{"Sigmoid", "Tanh", "Tanh"};
  names.erase(names.begin(), names.begin() + (node.is("RNN") ? 2 : 0));
  if (node.is("GRU")) names.pop_back();
  const size_t needed = names.size() * directions;
  if (const auto* listed = node.attributes.find<std::vector<std::string>>("activations");
      listed && !listed->empty()) {
    // An RNN's default in the schema lists two, whatever its direction.
    if (listed->size() != needed && !(node.is("RNN") && listed->size() == 2))
      fail("it lists {} activations, and needs {}", listed->size(), needed);
    names = *listed;
  }
  std::vector<GateFunction> functions;
  for (size_t index = 0; index < needed; ++index) {
    const std::string& name = names[index % names.size()];
    const auto* known = std::ranges::find(kGateFunctions, lower_case(name), &GateFunction::name);
    if (known == kGateFunctions.end()) fail("there is no rule for the activation '{}'", name);
    functions.push_back(*known);
  }
  const auto hand_out = [&](const char* attribute, int place, float GateFunction::* parameter) {
    const auto* given = node.attributes.find<std::vector<float>>(attribute);
    // ONNX Runtime reads an RNN's lists by position.
    const bool is_positional = given && node.is("RNN") && given->size() == names.size();
    for (size_t next = 0; GateFunction& function : functions) {
      if (given && next < given->size() && (is_positional || function.parameters > place))
        function.*parameter = (*given)[next++];
    }
  };
  hand_out("activation_alpha", 0, &GateFunction::alpha);
  hand_out("activation_beta", 1, &GateFunction::beta);
  return functions;
}

/// One direction of a layer.
class Recurrence {
 public:
  Recurrence(const Backward& g, int64_t direction, std::span<const GateFunction> functions)
      : g_(g),
        direction_(direction),
        functions_(functions),
        is_batch_first_(g.attributes().integer("layout", 0) != 0),
        is_linear_before_reset_(g.attributes().integer("linear_before_reset", 0) != 0),
        width_(sizes_of(g.x(kRecurrence), 2, 3)) {}

  /// The state after each step, the last state, and an LSTM's last memory. None has an axis of directions.
  std::vector<Term> run() {
    const Term data = is_batch_first_ ? transpose(g_.x(), {1, 0, 2}) : g_.x();
    const Course course{0, direction_ == 1 || g_.attributes().string("direction", "") == "reverse"};
    std::vector<Scanned> inputs{{project(data), course}};
    const Term lengths = g_.x(kLengths) ? unsqueeze(cast(g_.x(kLengths), DType::Int64), {1}) : Term();
    if (lengths) inputs.push_back({along_axis(positions(count_of(data, {0})), 0, 3) < lengths, course});
    std::vector<Term> states{first_state(kFirstState, data)};
    if (g_.node().is("LSTM")) states.push_back(first_state(kFirstMemory, data));
    if (g_.x(kPeepholes)) peepholes_ = gates_of(own(kPeepholes), 3);

    std::vector<Term> results = scan(states, inputs, {course}, [&](const std::vector<Term>& taken) {
      std::vector<Term> next = g_.node().is("LSTM")  ? lstm_step(taken[0], taken[1], taken[2])
                               : g_.node().is("GRU") ? std::vector{gru_step(taken[0], taken[1])}
                                                     : std::vector{gate(0, taken[1] + recur(taken[0], 0))};
      // Past its end, a sequence keeps its state and gives zeros.
      const Term row = lengths ? only_where(taken.back(), next[0]) : next[0];
      for (size_t index = 0; lengths && index < next.size(); ++index)
        next[index] = where(taken.back(), next[index], taken[index]);
      next.push_back(op("Identity", {row}));
      return next;
    });
    std::ranges::rotate(results, results.end() - 1);
    for (size_t index = 1; lengths && index < results.size(); ++index)
      results[index] = only_where(lengths > 0, results[index]);
    return results;
  }

 private:
  enum Input : uint8_t {
    kWeights = 1,
    kRecurrence,
    kBiases,
    kLengths,
    kFirstState,
    kFirstMemory,
    kPeepholes
  };

  Term own(Input slot, int64_t axis = 0) const {
    const Term all = g_.x(slot);
    return squeeze(all.with(all.builder->slice(all.value, {direction_}, {direction_ + 1}, {axis})), {axis});
  }

  Term first_state(Input slot, Term data) const {
    return g_.x(slot) ? own(slot, is_batch_first_ ? 1 : 0)
                      : filled(concat({sizes_of(data, 1, 2), width_}), data->dtype, 0);
  }

  /// Along the last axis, in pieces of so many gates.
  std::vector<Term> pieces_of(Term x, const Ints& gates) const {
    std::vector<Term> sizes;
    for (const int64_t count : gates) sizes.push_back(x.with(width_.value) * static_cast<double>(count));
    return split(x, -1, sizes);
  }
  std::vector<Term> gates_of(Term x, size_t count) const { return pieces_of(x, Ints(count, 1)); }

  /// Returns what the data and the biases add to the gates, and prepares the recurrent weights.
  Term project(Term data) {
    const bool is_gru = g_.node().is("GRU");
    recurrent_ = {transpose(own(kRecurrence))};
    if (is_gru && !is_linear_before_reset_) recurrent_ = pieces_of(recurrent_[0], {2, 1});
    const Term projected = op("MatMul", {data, transpose(own(kWeights))});
    if (!g_.x(kBiases)) return projected;
    const int64_t gates = g_.node().is("LSTM") ? 4 : is_gru ? 3 : 1;
    const std::vector<Term> biases = pieces_of(own(kBiases), {gates, gates});
    if (!is_gru || !is_linear_before_reset_) return projected + (biases[0] + biases[1]);
    recurrent_bias_ = biases[1];
    return projected + biases[0];
  }

  Term recur(Term state, size_t part) const {
    const Term product = op("MatMul", {state, recurrent_[part]});
    return recurrent_bias_ ? product + recurrent_bias_ : product;
  }

  Term apply(size_t function, Term x) const {
    return functions_[function].apply(x, functions_[function].alpha, functions_[function].beta);
  }

  Term gate(size_t function, Term x) const {
    const auto* limit = g_.attributes().find<float>("clip");
    return apply(function, limit ? op("Clip", {x, x.number(-*limit), x.number(*limit)}) : x);
  }

  std::vector<Term> lstm_step(Term state, Term memory, Term projected) const {
    enum Gate : uint8_t { kInput, kOutput, kForget, kCell };
    const std::vector<Term> sums = gates_of(projected + recur(state, 0), 4);
    const auto opening = [&](Gate which, Term seen) {
      return gate(0, peepholes_.empty() ? sums[which] : sums[which] + seen * peepholes_[which]);
    };
    const Term input = opening(kInput, memory);
    const Term forget =
        g_.attributes().integer("input_forget", 0) != 0 ? 1 - input : opening(kForget, memory);
    const Term next = forget * memory + input * gate(1, sums[kCell]);
    // As in ONNX Runtime, only the gates are clipped.
    return {opening(kOutput, next) * apply(2, next), next};
  }

  Term gru_step(Term state, Term projected) const {
    const std::vector<Term> given = gates_of(projected, 3);
    const std::vector<Term> own = gates_of(recur(state, 0), is_linear_before_reset_ ? 3 : 2);
    const Term update = gate(0, given[0] + own[0]);
    const Term reset = gate(0, given[1] + own[1]);
    const Term fresh =
        gate(1, given[2] + (is_linear_before_reset_ ? reset * own[2] : recur(reset * state, 1)));
    return (1 - update) * fresh + update * state;
  }

  const Backward& g_;
  int64_t direction_;
  std::span<const GateFunction> functions_;
  bool is_batch_first_;
  bool is_linear_before_reset_;
  Term width_;
  /// A GRU that resets first has two.
  std::vector<Term> recurrent_;
  Term recurrent_bias_;
  std::vector<Term> peepholes_;
};

std::vector<Term> recurrent_layer(const Backward& g) {
  const size_t directions = g.attributes().string("direction", "") == "bidirectional" ? 2 : 1;
  const std::vector<GateFunction> functions = gate_functions(g.node(), directions);
  const size_t each = functions.size() / directions;
  std::vector<std::vector<Term>> by_output;
  for (size_t direction = 0; direction < directions; ++direction) {
    const std::vector<Term> own =
        Recurrence(g, static_cast<int64_t>(direction), std::span(functions).subspan(direction * each, each))
            .run();
    by_output.resize(own.size());
    for (size_t index = 0; index < own.size(); ++index)
      by_output[index].push_back(unsqueeze(own[index], {-3}));
  }
  std::vector<Term> results;
  for (const std::vector<Term>& parts : by_output) {
    const Term joined = concat(parts, -3);
    results.push_back(g.attributes().integer("layout", 0) == 0
                          ? joined
                          : transpose(joined, results.empty() ? Ints{2, 0, 1, 3} : Ints{1, 0, 2}));
  }
  return results;
}

}  // namespace

std::vector<GradientRule> recurrent_gradients() {
  return {{.types = {"LSTM", "GRU", "RNN"},
           .smooth_inputs = GradientRule::kAllInputs,
           .spell_out = recurrent_layer}};
}

}  // namespace skewline::train
