#include "backends/cpu/recurrent/recurrence.h"
#include "base/text.h"

namespace skewline::cpu {
namespace {

using enum Activation::Kind;
using Cell = RecurrentLayer::Cell;

struct KnownActivation {
  std::string_view name;
  /// With the defaults of the operator of that name.
  Activation activation;
  int parameters;
};

constexpr auto kActivations = std::to_array<KnownActivation>({
    {"sigmoid", {Sigmoid}, 0},
    {"tanh", {Tanh}, 0},
    {"relu", {Relu}, 0},
    {"softsign", {Softsign}, 0},
    {"softplus", {Softplus}, 0},
    {"leakyrelu", {LeakyRelu, 0.01F}, 1},
    {"thresholdedrelu", {ThresholdedRelu, 1}, 1},
    {"elu", {Elu, 1}, 1},
    {"affine", {Affine, 1, 0}, 2},
    {"scaledtanh", {ScaledTanh, 1, 1}, 2},
    {"hardsigmoid", {HardSigmoid, 0.2F, 0.5F}, 2},
});

/// Hands out a list of alphas or of betas to the activations that take one.
class Parameters {
 public:
  /// ONNX Runtime reads an RNN's lists by position, so a list with one for each activation is read so.
  Parameters(const Node& node, std::string_view name, size_t activations) {
    if (const auto* given = node.attributes.find<std::vector<float>>(name)) values_ = *given;
    is_positional_ = node.is("RNN") && values_.size() == activations;
  }

  void take(bool is_needed, float& parameter) {
    if ((is_needed || is_positional_) && next_ < values_.size()) parameter = values_[next_++];
  }

 private:
  std::vector<float> values_;
  bool is_positional_;
  size_t next_ = 0;
};

std::vector<std::string> default_activations(Cell cell) {
  if (cell == Cell::Rnn) return {"Tanh"};
  if (cell == Cell::Gru) return {"Sigmoid", "Tanh"};
  return {"Sigmoid", "Tanh", "Tanh"};
}

}  // namespace

std::optional<RecurrentLayer> RecurrentLayer::of(const Node& node) {
  const Attributes& given = node.attributes;
  const std::string direction = given.string("direction", "forward");
  RecurrentLayer layer{node.is("RNN") ? Cell::Rnn : node.is("GRU") ? Cell::Gru : Cell::Lstm};
  layer.starts_reversed = direction == "reverse";
  layer.is_batch_first = given.integer("layout", 0) != 0;
  const CellOptions shared{.clip = given.real("clip", INFINITY),
                           .couples_input_and_forget = given.integer("input_forget", 0) != 0,
                           .is_linear_before_reset = given.integer("linear_before_reset", 0) != 0};
  layer.options.assign(direction == "bidirectional" ? 2 : 1, shared);

  const std::vector<std::string> defaults = default_activations(layer.cell);
  const auto* listed = given.find<std::vector<std::string>>("activations");
  const std::vector<std::string>& names = listed && !listed->empty() ? *listed : defaults;
  const size_t needed = defaults.size() * layer.options.size();
  // An RNN's default in the schema lists two, whatever its direction.
  const bool has_all = names.size() == needed || (layer.cell == Cell::Rnn && names.size() == 2);
  if ((&names != &defaults && !has_all) || !(shared.clip > 0)) return std::nullopt;
  Parameters alphas(node, "activation_alpha", names.size());
  Parameters betas(node, "activation_beta", names.size());
  for (size_t index = 0; index < needed; ++index) {
    const auto* known =
        std::ranges::find(kActivations, lower_case(names[index % names.size()]), &KnownActivation::name);
    if (known == kActivations.end()) return std::nullopt;
    Activation& activation = layer.options[index / defaults.size()].activations[index % defaults.size()];
    activation = known->activation;
    alphas.take(known->parameters > 0, activation.alpha);
    betas.take(known->parameters > 1, activation.beta);
  }
  return layer;
}

}  // namespace skewline::cpu
