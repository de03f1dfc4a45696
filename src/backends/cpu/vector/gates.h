#pragma once

#include <array>
#include <cmath>
#include <cstdint>

// All that a recurrent cell does between its matrix products, as one loop over its hidden units.
namespace skewline::cpu {

struct Activation {
  enum class Kind : uint8_t {
    Sigmoid,
    Tanh,
    Relu,
    Affine,
    LeakyRelu,
    ThresholdedRelu,
    ScaledTanh,
    HardSigmoid,
    Elu,
    Softsign,
    Softplus,
  };
  Kind kind = Kind::Tanh;
  float alpha = 0;
  float beta = 0;
};

/// The attributes of one direction of a layer.
struct CellOptions {
  /// ONNX calls them f, g and h.
  std::array<Activation, 3> activations{};
  float clip = INFINITY;
  bool couples_input_and_forget = false;
  bool is_linear_before_reset = false;
};

/// One step of one sequence. The gates lie one after another, in ONNX's order, with `hidden` elements each.
struct CellStep {
  const CellOptions* options;
  int64_t hidden;
  /// The two products.
  const float* from_input;
  const float* from_state;
  /// Those of the input, and then those of the state.
  const float* biases;
  /// May be null.
  const float* peepholes;
  float* state;
  /// An LSTM's cell, or a GRU's state after the reset gate.
  float* memory;
  /// For a GRU: the product that its candidate takes from the state.
  const float* candidate;
};

void step_rnn(const CellStep& step);
void step_lstm(const CellStep& step);
/// Unless it is linear before the reset, a GRU's candidate multiplies the `memory` that this leaves.
void reset_gru(const CellStep& step);
void step_gru(const CellStep& step);

}  // namespace skewline::cpu
