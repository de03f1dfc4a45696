#include "backends/cpu/vector/gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/gates.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

using enum Activation::Kind;

template <class Function>
HWY_INLINE Vec by_lanes(Vec x, Function function) {
  HWY_ALIGN std::array<float, hn::MaxLanes(Floats())> elements;
  hn::Store(x, Floats(), elements.data());
  for (size_t lane = 0; lane < lanes(); ++lane) elements[lane] = function(elements[lane]);
  return hn::Load(Floats(), elements.data());
}

HWY_NOINLINE Vec activate_rarely(const Activation& f, Vec x) {
  const Vec alpha = splat(f.alpha);
  switch (f.kind) {
    case Relu:
      return at_least(x, splat(0));
    case Affine:
      return hn::MulAdd(x, alpha, splat(f.beta));
    case LeakyRelu:
      return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, alpha), x);
    case ThresholdedRelu:
      return hn::IfThenZeroElse(hn::Le(x, alpha), x);
    case ScaledTanh:
      return hn::Mul(alpha, tanh(hn::Mul(x, splat(f.beta))));
    case HardSigmoid:
      return clamp(hn::MulAdd(x, alpha, splat(f.beta)), 0, 1);
    case Softsign:
      return hn::Div(x, hn::Add(splat(1), hn::Abs(x)));
    case Elu:
      return by_lanes(x, [&](float v) { return v < 0 ? f.alpha * std::expm1(v) : v; });
    default:
      return by_lanes(x, [](float v) { return std::max(v, 0.0F) + std::log1p(std::exp(-std::abs(v))); });
  }
}

HWY_INLINE Vec activate(const Activation& f, Vec x) {
  return f.kind == Sigmoid ? sigmoid(x) : f.kind == Tanh ? tanh(x) : activate_rarely(f, x);
}

/// The terms of the gates, for one vector of hidden units.
template <class Io>
struct Terms {
  HWY_INLINE Vec load(const float* rows, int64_t gate = 0) const {
    return io.load(rows + gate * step.hidden + unit);
  }
  HWY_INLINE Vec of_input(int64_t gate) const {
    return hn::Add(load(step.from_input, gate), load(step.biases, gate));
  }
  HWY_INLINE Vec state_bias(int64_t gate) const { return load(step.biases, gates + gate); }
  HWY_INLINE Vec sum(int64_t gate) const {
    return hn::Add(of_input(gate), hn::Add(load(step.from_state, gate), state_bias(gate)));
  }
  HWY_INLINE Vec activated(size_t function, Vec x) const {
    return activate(step.options->activations[function], clamp(x, -step.options->clip, step.options->clip));
  }
  HWY_INLINE void store(Vec value, float* row) const { io.store(value, row + unit); }

  const CellStep& step;
  int64_t gates;
  size_t unit;
  Io io;
};

template <class Body>
HWY_INLINE void for_each_unit(const CellStep& step, int64_t gates, Body body) {
  for_each_vector(step.hidden,
                  [&](size_t unit, auto io) HWY_ATTR { body(Terms<decltype(io)>{step, gates, unit, io}); });
}

enum GruGate : uint8_t { kUpdate, kReset, kCandidate, kGruGates };
enum LstmGate : uint8_t { kInput, kOutput, kForget, kCell, kLstmGates };

}  // namespace

void rnn(const CellStep step) {
  for_each_unit(step, 1, [&](const auto& t) HWY_ATTR { t.store(t.activated(0, t.sum(0)), step.state); });
}

void lstm(const CellStep step) {
  for_each_unit(step, kLstmGates, [&](const auto& t) HWY_ATTR {
    const auto gate = [&](LstmGate which, Vec cell) HWY_ATTR {
      const Vec sum = t.sum(which);
      return t.activated(0, step.peepholes ? hn::MulAdd(t.load(step.peepholes, which), cell, sum) : sum);
    };
    const Vec before = t.load(step.memory);
    const Vec input = gate(kInput, before);
    const Vec forget =
        step.options->couples_input_and_forget ? hn::Sub(splat(1), input) : gate(kForget, before);
    const Vec cell = hn::MulAdd(forget, before, hn::Mul(input, t.activated(1, t.sum(kCell))));
    t.store(cell, step.memory);
    // As in ONNX Runtime, only the gates are clipped.
    t.store(hn::Mul(gate(kOutput, cell), activate(step.options->activations[2], cell)), step.state);
  });
}

void gru_reset(const CellStep step) {
  for_each_unit(step, kGruGates, [&](const auto& t) HWY_ATTR {
    t.store(hn::Mul(t.activated(0, t.sum(kReset)), t.load(step.state)), step.memory);
  });
}

void gru(const CellStep step) {
  for_each_unit(step, kGruGates, [&](const auto& t) HWY_ATTR {
    Vec recalled = hn::Add(t.load(step.candidate), t.state_bias(kCandidate));
    if (step.options->is_linear_before_reset) recalled = hn::Mul(t.activated(0, t.sum(kReset)), recalled);
    const Vec candidate = t.activated(1, hn::Add(t.of_input(kCandidate), recalled));
    const Vec update = t.activated(0, t.sum(kUpdate));
    t.store(hn::MulAdd(update, t.load(step.state), hn::Mul(hn::Sub(splat(1), update), candidate)),
            step.state);
  });
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(rnn);
HWY_EXPORT(lstm);
HWY_EXPORT(gru_reset);
HWY_EXPORT(gru);

void step_rnn(const CellStep& step) { HWY_DYNAMIC_DISPATCH(rnn)(step); }
void step_lstm(const CellStep& step) { HWY_DYNAMIC_DISPATCH(lstm)(step); }
void reset_gru(const CellStep& step) { HWY_DYNAMIC_DISPATCH(gru_reset)(step); }
void step_gru(const CellStep& step) { HWY_DYNAMIC_DISPATCH(gru)(step); }

}  // namespace skewline::cpu
#endif
