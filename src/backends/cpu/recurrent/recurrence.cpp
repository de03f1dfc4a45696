#include "backends/cpu/recurrent/recurrence.h"

#include "base/text.h"

namespace skewline::cpu {
namespace {

using Cell = RecurrentLayer::Cell;
using Matrix = RecurrentProduct::Matrix;

enum Input : uint8_t { kData, kBiases = 3, kLengths, kFirstState, kFirstMemory, kPeepholes, kInputs };
enum Output : uint8_t { kAllStates, kLastState, kLastMemory, kOutputs };

struct Plan {
  RecurrentLayer layer;
  int64_t steps;
  int64_t batch;
  int64_t hidden;
  RecurrentMultiplier multiply;
  size_t scratch_bytes;
  std::array<Slot, kInputs> inputs{};
  std::array<Slot, kOutputs> outputs{};
};

/// One request's way through a layer, a direction at a time.
class Run {
 public:
  Run(const Plan& plan, const Frame& frame)
      : plan_(plan),
        layer_(plan.layer),
        frame_(frame),
        hidden_(plan.hidden),
        width_(layer_.gates() * hidden_),
        lengths_(frame.read<int32_t>(plan.inputs[kLengths])) {
    for (int64_t row = 0; row < plan.batch; ++row) {
      if (length(row) < 0 || length(row) > plan.steps)
        fail("a sequence cannot have the length {} in an input of {} steps", length(row), plan.steps);
      longest_ = std::max(longest_, length(row));
    }
    share_out_scratch();
  }

  void go(int64_t direction) {
    direction_ = direction;
    biases_ = plan_.inputs[kBiases] == kNoSlot ? zeros_ : read(kBiases) + direction * 2 * width_;
    load(kFirstState, states_);
    load(kFirstMemory, memories_);
    if (longest_ > 0) multiply(Matrix::Input, read(kData), plan_.steps * plan_.batch, from_inputs_, 0);
    for (int64_t step = 0; step < longest_; ++step) advance(step);
    for (int64_t row = 0; row < plan_.batch; ++row) {
      store_last(kLastState, states_, row);
      store_last(kLastMemory, memories_, row);
      for (int64_t time = length(row); time < plan_.steps && has(kAllStates); ++time)
        std::fill_n(output_at(time, row), hidden_, 0);
    }
  }

 private:
  void share_out_scratch() {
    constexpr auto kLine = static_cast<int64_t>(kCacheLine / sizeof(float));
    const int64_t rows = plan_.batch * hidden_;
    const std::array<std::pair<float**, int64_t>, 7> parts{{
        {&from_inputs_, element_count(std::array{plan_.steps, plan_.batch, width_})},
        {&from_states_, plan_.batch * width_},
        {&candidates_, rows},
        {&states_, rows},
        {&memories_, rows},
        {&zeros_, 2 * width_},
        {&spare_, static_cast<int64_t>(divide_up(plan_.scratch_bytes, sizeof(float)))},
    }};
    int64_t total = 0;
    for (const auto& [part, count] : parts) total += round_up(count, kLine);
    auto* next = frame_.device().shared_scratch<float>(total);
    for (const auto& [part, count] : parts) *part = std::exchange(next, next + round_up(count, kLine));
    if (plan_.inputs[kBiases] == kNoSlot) std::fill_n(zeros_, 2 * width_, 0);
  }

  const float* read(Input input) const { return frame_.read<float>(plan_.inputs[input]); }
  bool has(Output output) const { return plan_.outputs[output] != kNoSlot; }
  int64_t length(int64_t row) const { return lengths_ ? lengths_[row] : plan_.steps; }

  /// A sequence that goes backward starts at its own end.
  int64_t time_of(int64_t step, int64_t row) const {
    return direction_ == 1 || layer_.starts_reversed ? length(row) - 1 - step : step;
  }

  /// Where a sequence's first or last state is.
  int64_t state_offset(int64_t row) const {
    return (layer_.is_batch_first ? row * layer_.directions() + direction_ : direction_ * plan_.batch + row) *
           hidden_;
  }

  float* output_at(int64_t time, int64_t row) const {
    const int64_t directions = layer_.directions();
    const int64_t place = layer_.is_batch_first ? (row * plan_.steps + time) * directions + direction_
                                                : (time * directions + direction_) * plan_.batch + row;
    return frame_.write<float>(plan_.outputs[kAllStates]) + place * hidden_;
  }

  void load(Input input, float* rows) const {
    const float* given = read(input);
    if (!given) std::fill_n(rows, plan_.batch * hidden_, 0);
    for (int64_t row = 0; given && row < plan_.batch; ++row)
      std::copy_n(given + state_offset(row), hidden_, rows + row * hidden_);
  }

  /// As in ONNX Runtime, an empty sequence ends with zeros, and not with its first state.
  void store_last(Output output, const float* rows, int64_t row) const {
    if (!has(output)) return;
    float* last = frame_.write<float>(plan_.outputs[output]) + state_offset(row);
    if (length(row) == 0)
      std::fill_n(last, hidden_, 0);
    else
      std::copy_n(rows + row * hidden_, hidden_, last);
  }

  void multiply(Matrix matrix, const float* rows, int64_t count, float* result, int64_t step) const {
    plan_.multiply(
        frame_, {matrix, direction_, rows, count, result, step == 0, reinterpret_cast<std::byte*>(spare_)});
  }

  void advance(int64_t step) const {
    multiply(Matrix::State, states_, plan_.batch, from_states_, step);
    if (layer_.cell == Cell::Gru) {
      const bool resets_first = !layer_.options[direction_].is_linear_before_reset;
      if (resets_first) apply(reset_gru, step, false);
      multiply(Matrix::Candidate, resets_first ? memories_ : states_, plan_.batch, candidates_, step);
    }
    apply(layer_.cell == Cell::Lstm  ? step_lstm
          : layer_.cell == Cell::Gru ? step_gru
                                     : step_rnn,
          step, has(kAllStates));
  }

  /// Sequences that have ended keep their states.
  void apply(void (*gates)(const CellStep&), int64_t step, bool stores_states) const {
    const float* peepholes = read(kPeepholes);
    if (peepholes) peepholes += direction_ * 3 * hidden_;
    frame_.pool().run_ranges(plan_.batch, rows_per_task(width_), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        if (step >= length(row)) continue;
        const int64_t time = time_of(step, row);
        const int64_t place = layer_.is_batch_first ? row * plan_.steps + time : time * plan_.batch + row;
        gates({.options = &layer_.options[direction_],
               .hidden = hidden_,
               .from_input = from_inputs_ + place * width_,
               .from_state = from_states_ + row * layer_.state_gates() * hidden_,
               .biases = biases_,
               .peepholes = peepholes,
               .state = states_ + row * hidden_,
               .memory = memories_ + row * hidden_,
               .candidate = candidates_ + row * hidden_});
        if (stores_states) std::copy_n(states_ + row * hidden_, hidden_, output_at(time, row));
      }
    });
  }

  const Plan& plan_;
  const RecurrentLayer& layer_;
  const Frame& frame_;
  int64_t hidden_;
  /// Of all gates together.
  int64_t width_;
  const int32_t* lengths_;
  int64_t longest_ = 0;
  int64_t direction_ = 0;
  const float* biases_ = nullptr;

  float* from_inputs_ = nullptr;
  float* from_states_ = nullptr;
  float* candidates_ = nullptr;
  float* states_ = nullptr;
  float* memories_ = nullptr;
  float* zeros_ = nullptr;
  float* spare_ = nullptr;
};

void check_inputs(const Node& node, const Shapes& shapes, const Plan& plan) {
  const int64_t directions = plan.layer.directions();
  const Sizes state = plan.layer.is_batch_first ? Sizes{plan.batch, directions, plan.hidden}
                                                : Sizes{directions, plan.batch, plan.hidden};
  const auto check = [&](Input slot, const char* name, const Sizes& wanted) {
    if (node.input(slot) && shapes.sizes(node.input(slot)) != wanted)
      fail("its {} is {}, but must have the shape [{}]", name, shapes.facts(node.input(slot)).to_string(),
           join(wanted));
  };
  check(kBiases, "B", {directions, 2 * plan.layer.gates() * plan.hidden});
  check(kLengths, "sequence_lens", {plan.batch});
  check(kFirstState, "initial_h", state);
  check(kFirstMemory, "initial_c", state);
  check(kPeepholes, "P", {directions, 3 * plan.hidden});
}

}  // namespace

Thunk plan_recurrence(const Node& node, const RecurrentLayer& layer, const Shapes& shapes, int64_t hidden,
                      RecurrentMultiplier multiply, size_t scratch_bytes) {
  const Sizes data = shapes.sizes(node.input(kData));
  Plan plan{layer,
            data[layer.is_batch_first ? 1 : 0],
            data[layer.is_batch_first ? 0 : 1],
            hidden,
            std::move(multiply),
            scratch_bytes};
  check_inputs(node, shapes, plan);
  for (size_t slot = 0; slot < kInputs; ++slot) plan.inputs[slot] = shapes.slot(node.input(slot));
  for (size_t index = 0; index < kOutputs; ++index) {
    const bool is_wanted = index < node.output_count() && node.output(index)->is_used();
    plan.outputs[index] = is_wanted ? shapes.slot(node.output(index)) : kNoSlot;
  }
  return [plan = std::move(plan)](const Frame& frame) {
    Run run(plan, frame);
    for (int64_t direction = 0; direction < plan.layer.directions(); ++direction) run.go(direction);
  };
}

}  // namespace skewline::cpu
