#include "quantize/writer/writer.h"

#include <cmath>

#include "backends/cpu/elementwise/element_ops.h"
#include "quantize/activations.h"
#include "quantize/smoothing.h"
#include "quantize/writer/layer_forms.h"

namespace skewline::quantizer {
namespace {

std::vector<float> inverses(std::span<const float> numbers) {
  std::vector<float> result;
  for (const float number : numbers) result.push_back(1 / number);
  return result;
}

/// The value times a factor for each channel. Those are followed by `trailing` axes.
Value* scaled(ModelDraft& draft, Value* value, const std::vector<float>& factors, int trailing) {
  Sizes shape(1 + trailing, 1);
  shape[0] = std::ssize(factors);
  return draft.op("Mul", {value, draft.constant(Tensor::of(shape, factors), value->name + "_factors")});
}

void smooth_inputs(ModelDraft& draft, const std::vector<Layer>& layers, std::span<const int> bits) {
  std::vector<const Value*> sources;
  std::unordered_map<const Value*, std::vector<Node*>> readers_of;
  for (size_t index = 0; index < bits.size(); ++index) {
    const Reader& reader = layers[index].readers.front();
    if (bits[index] == kFloatBits || !reader.is_linear() || !draft.calibration().is_smoothed(reader.data()))
      continue;
    if (!readers_of.contains(reader.data())) sources.push_back(reader.data());
    readers_of[reader.data()].push_back(&draft.copy_of(reader.node));
  }
  for (const Value* source : sources) {
    const std::vector<Node*>& readers = readers_of[source];
    const std::span<const float> divisors = draft.calibration().divisors_of(source);
    Value* input = readers.front()->input(0);
    if (input->uses().size() == readers.size() && fold_divisors(input, divisors)) continue;
    draft.work_at(*readers.front());
    Value* smoothed = scaled(draft, input, inverses(divisors), 0);
    for (Node* reader : readers) reader->set_input(0, smoothed);
  }
}

/// Equalized values stay so when a layer beside them goes back to its own weights.
void rescale_around(ModelDraft& draft, const Reader& reader) {
  const Calibration& calibration = draft.calibration();
  Node& node = draft.copy_of(reader.node);
  draft.work_at(node);
  if (calibration.equalized.contains(reader.data()))
    node.set_input(
        0, scaled(draft, node.input(0), calibration.divisors.at(reader.data()), reader.data()->rank() - 2));
  if (draft.result_divisors(reader).empty()) return;
  Value* result = draft.copy_of(result_of(*reader.node));
  const std::vector<Use> uses = result->uses();
  Value* equalized = scaled(draft, result, inverses(draft.result_divisors(reader)), result->rank() - 2);
  for (const Use& use : uses) use.node->set_input(use.slot, equalized);
}

/// Whether rounding to the grid does all that the node does: what lies past a bound gets the code of that.
bool is_idle_clamp(const Node& node, const Grid& grid) {
  const auto bounds = node.is("Relu") || node.is("Clip") ? cpu::clamp_bounds(node) : std::nullopt;
  const auto code_of = [&](float x) {
    return std::nearbyint(x / grid.scale) + static_cast<float>(grid.zero);
  };
  return bounds && code_of((*bounds)[0]) <= 0 && code_of((*bounds)[1]) >= Grid::kSteps;
}

void hold_on_grid(ModelDraft& draft, const HeldValue& held) {
  const Grid& grid = draft.calibration().grids.at(held.value);
  Value* value = draft.copy_of(held.value);
  Node& maker = *value->producer();
  const std::vector<Use> uses = value->uses();
  draft.work_at(maker);
  Value* result = draft.on_grid(is_idle_clamp(maker, grid) ? maker.input(0) : value, grid);
  for (const Use& use : uses) use.node->set_input(use.slot, result);
}

}  // namespace

const Rounded& Writer::rounded(size_t layer, int bits) {
  const Layer& source = layers_[layer];
  if (bits == source.bits) return calibration_.weights[layer];
  if (!widened_.contains(layer))
    widened_[layer] = round_weight(source, {bits, calibration_.divisors_of(source.readers.front().data())});
  return widened_[layer];
}

Module Writer::write(std::span<const int> bits) {
  // Each step reads a layer's input from its node, and so sees what the steps before have done.
  ModelDraft draft(model_, calibration_);
  smooth_inputs(draft, layers_, bits);
  for (size_t index = 0; index < bits.size(); ++index) {
    const Reader& reader = layers_[index].readers.front();
    if (bits[index] == kFloatBits && reader.is_linear()) rescale_around(draft, reader);
  }
  if (to_ == Quantization::Int8) {
    for (const HeldValue& held : held_values(*model_.graph, layers_, bits)) hold_on_grid(draft, held);
  }
  for (size_t index = 0; index < bits.size(); ++index) {
    if (bits[index] != kFloatBits)
      write_layer(draft, layers_[index], rounded(index, bits[index]), bits[index], to_);
  }
  return std::move(draft).finish();
}

}  // namespace skewline::quantizer
