#include "quantize/writer.h"

#include <cmath>

#include "backends/cpu/elementwise/element_ops.h"
#include "base/fail.h"
#include "ir/copy.h"
#include "ir/elements.h"
#include "ops/infer.h"
#include "ops/operator_table.h"
#include "quantize/activations.h"
#include "quantize/smoothing.h"
#include "rewrite/driver.h"

namespace skewline::quantizer {
namespace {

/// It lets MatMulNBits round its input to 8 bits in blocks, which is several times faster.
constexpr int64_t kAccuracyLevel = 4;

Tensor transposed(const Tensor& codes) {
  constexpr int64_t kRowsAtOnce = 64;
  const int64_t rows = codes.shape()[0];
  const int64_t columns = codes.shape()[1];
  Tensor result(DType::Int8, {columns, rows});
  const std::span<const int8_t> from = codes.data<int8_t>();
  const std::span<int8_t> to = result.mutable_data<int8_t>();
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < std::min(first + kRowsAtOnce, rows); ++row)
        to[column * rows + row] = from[row * columns + column];
    }
  }
  return result;
}

std::vector<float> inverses(std::span<const float> numbers) {
  std::vector<float> result;
  for (const float number : numbers) result.push_back(1 / number);
  return result;
}

/// The shape in which a number for each channel broadcasts against the weight, as the reader sees that.
Sizes channel_shape(const Layer& layer, const Reader& reader) {
  if (reader.has_channels_last) return {layer.channels};
  if (layer.weight->rank() == 2) return {layer.channels, 1};
  Sizes shape = layer.weight->tensor.shape();
  for (int64_t seen = 1; int64_t& size : shape) seen *= size = seen == layer.channels ? 1 : size;
  return shape;
}

/// Whether rounding to the grid does all that the producer of `value` does.
bool is_idle_clamp(const Value& value, const Grid& grid) {
  constexpr float kRounding = 1e-6F;
  const Node& node = *value.producer();
  const auto bounds = node.is("Relu") || node.is("Clip") ? cpu::clamp_bounds(node) : std::nullopt;
  return bounds && grid.low() * (1 - kRounding) >= (*bounds)[0] && grid.high() * (1 - kRounding) <= (*bounds)[1];
}

}  // namespace

/// One copy of the model, while it is being changed. Layers and readers are the float model's.
class Writer::Draft {
 public:
  Draft(Writer& writer, std::span<const int> bits)
      : writer_(writer),
        calibration_(writer.calibration_),
        bits_(bits),
        module_{.opsets = writer.model_.opsets,
                .ir_version = writer.model_.ir_version,
                .unparsed = writer.model_.unparsed,
                .has_external_data = writer.model_.has_external_data} {
    copier_.copy_whole(*writer.model_.graph);
  }

  Module write() {
    // A layer's input is read from its node, so that changes to the layer before it are seen.
    smooth_inputs();
    rescale_around_float_layers();
    if (writer_.to_ == Quantization::Int8) hold_activations();
    for (size_t index = 0; index < bits_.size(); ++index) {
      if (bits_[index] == kFloatBits) continue;
      current_ = {&writer_.layers_[index], &writer_.rounded(index, bits_[index]), bits_[index]};
      for (const Reader& reader : layer().readers) rewrite(reader);
    }
    module_.graph->for_each_graph([](Graph& graph) { graph.sort(); });
    check_and_infer(module_);
    apply_rules(module_, {}, {});
    return std::move(module_);
  }

 private:
  /// The layer that is being written, and the constants that its readers share.
  struct Current {
    const Layer* layer = nullptr;
    const Rounded* rounded = nullptr;
    int bits = 0;
    std::map<std::string, Value*> constants{};
  };

  const Layer& layer() const { return *current_.layer; }
  const Rounded& rounded() const { return *current_.rounded; }
  Node& copy_of(const Node* node) { return *copier_[node->output()]->producer(); }

  /// New nodes go beside this one, and are named after it.
  void work_at(Node& node) { place_ = &node; }

  Node& add(Operator op, const std::vector<Value*>& inputs, size_t outputs = 1) {
    op.version = op.domain.empty() ? module_.opset() : module_.opsets.try_emplace(op.domain, 1).first->second;
    Node& node = place_->graph().add_node(std::move(op), inputs, outputs);
    node.position = place_->position;
    for (Value* result : node.outputs()) result->name = place_->output()->name + "_" + node.type;
    return node;
  }

  Value* op(std::string type, const std::vector<Value*>& inputs, Attributes attributes = {}) {
    return add({.type = std::move(type), .attributes = std::move(attributes)}, inputs).output();
  }

  Value* as_floats(Value* integers) { return op("Cast", {integers}, {{"to", static_cast<int64_t>(DType::Float32)}}); }

  Value* constant(const Tensor& tensor, std::string name) {
    Value* value = module_.graph->add_constant(tensor, std::move(name));
    value->is_initializer = true;
    return value;
  }

  /// One of the current layer's, which is made on first use.
  Value* shared(const std::string& part, FunctionRef<Tensor()> make) {
    Value*& value = current_.constants[part];
    if (!value) value = constant(make(), (layer().weight->name.empty() ? layer().name : layer().weight->name) + "_" + part);
    return value;
  }

  Value* shared(const std::string& part, const Tensor& tensor) {
    return shared(part, [&] { return tensor; });
  }

  /// The 8-bit codes. They are stored as the first reader wants them.
  Value* codes_for(const Reader& reader) {
    const bool is_stored_in_columns = wants_columns(layer().readers.front());
    Value* codes = shared("codes", [&] {
      if (is_stored_in_columns) return transposed(rounded().codes);
      return layer().weight->rank() == 2 ? rounded().codes : rounded().codes.reshaped(layer().weight->tensor.shape());
    });
    return wants_columns(reader) == is_stored_in_columns ? codes : op("Transpose", {codes}, {{"perm", Ints{1, 0}}});
  }

  /// MatMulInteger cannot transpose, as Gemm can.
  bool wants_columns(const Reader& reader) const {
    return reader.has_channels_last || (writer_.to_ == Quantization::Int8Dynamic && reader.role == Role::Product);
  }

  Value* channel_zeros() {
    return shared("zero", [&] { return Tensor::of({layer().channels}, std::vector<int8_t>(layer().channels)); });
  }

  /// The node's result is `result` from now on, whose own node `main` takes its name.
  void replace(Node& node, Value* result, Node& main) {
    main.name = node.name;
    result->name = node.output()->name;
    node.output()->replace_uses_with(result);
  }

  void smooth_inputs() {
    std::vector<const Value*> inputs;
    std::unordered_map<const Value*, std::vector<Node*>> readers;
    for (size_t index = 0; index < bits_.size(); ++index) {
      const Reader& reader = writer_.layers_[index].readers.front();
      if (bits_[index] == kFloatBits || !reader.is_linear() || !calibration_.is_smoothed(reader.data())) continue;
      if (!readers.contains(reader.data())) inputs.push_back(reader.data());
      readers[reader.data()].push_back(&copy_of(reader.node));
    }
    for (const Value* source : inputs) smooth(readers[source], calibration_.divisors_of(source));
  }

  void smooth(const std::vector<Node*>& readers, std::span<const float> divisors) {
    Value* input = readers.front()->input(0);
    if (input->uses().size() == readers.size() && fold_divisors(input, divisors)) return;
    work_at(*readers.front());
    Value* smoothed = scaled(input, inverses(divisors), 0);
    for (Node* reader : readers) reader->set_input(0, smoothed);
  }

  /// The value times a factor for each channel. Those are followed by `trailing` axes.
  Value* scaled(Value* value, const std::vector<float>& factors, int trailing) {
    Sizes shape(1 + trailing, 1);
    shape[0] = std::ssize(factors);
    return op("Mul", {value, constant(Tensor::of(shape, factors), value->name + "_factors")});
  }

  /// Empty unless the reader is a convolution whose result is equalized.
  std::span<const float> result_divisors(const Reader& reader) const {
    const Value* result = result_of(*reader.node);
    return calibration_.equalized.contains(result) ? calibration_.divisors_of(result) : std::span<const float>();
  }

  /// Equalized values stay so when a layer beside them goes back to its own weights.
  void rescale_around_float_layers() {
    for (size_t index = 0; index < bits_.size(); ++index) {
      const Reader& reader = writer_.layers_[index].readers.front();
      if (bits_[index] != kFloatBits || !reader.is_linear()) continue;
      work_at(copy_of(reader.node));
      if (calibration_.equalized.contains(reader.data()))
        place_->set_input(0, scaled(place_->input(0), calibration_.divisors.at(reader.data()), reader.data()->rank() - 2));
      if (result_divisors(reader).empty()) continue;
      Value* result = copier_[result_of(*reader.node)];
      const std::vector<Use> uses = result->uses();
      Value* equalized = scaled(result, inverses(result_divisors(reader)), result->rank() - 2);
      for (const Use& use : uses) use.node->set_input(use.slot, equalized);
    }
  }

  /// The weights' scales, which also divide an equalized result.
  std::vector<float> static_scales(const Reader& reader) const {
    const std::span<const float> own = rounded().scales.data<float>();
    std::vector<float> scales(own.begin(), own.end());
    std::ranges::transform(scales, result_divisors(reader), scales.begin(), std::divides());
    return scales;
  }

  /// QuantizeLinear and DequantizeLinear.
  Value* on_grid(Value* value, const Grid& grid, const std::string& name) {
    Value* scale = constant(Tensor::of<float>({}, {grid.scale}), name + "_scale");
    Value* zero = constant(Tensor::of<uint8_t>({}, {grid.zero}), name + "_zero");
    return op("DequantizeLinear", {op("QuantizeLinear", {value, scale, zero}), scale, zero});
  }

  void hold_activations() {
    for (const HeldValue& held : held_values(*writer_.model_.graph, writer_.layers_, bits_)) {
      const Grid& grid = calibration_.grids.at(held.value);
      Value* value = copier_[held.value];
      const std::vector<Use> uses = value->uses();
      work_at(*value->producer());
      Value* result = on_grid(is_idle_clamp(*value, grid) ? place_->input(0) : value, grid, value->name);
      for (const Use& use : uses) use.node->set_input(use.slot, result);
      quantized_inputs_[result] = {result};
    }
  }

  /// The bias with what rounding took from the mean added back, or nothing if the reader has no place for one.
  std::optional<std::vector<float>> corrected_bias(const Reader& reader) const {
    if (!reader.bias.node) return std::nullopt;
    std::vector<float> bias = layer().corrects_bias() ? rounded().lost_means : std::vector<float>(layer().channels);
    if (const Value* own = reader.bias.node->input(reader.bias.slot))
      std::ranges::transform(bias, own->tensor.data<float>(), bias.begin(), std::plus());
    return bias;
  }

  void set_float_bias(const Reader& reader) {
    if (const auto bias = corrected_bias(reader))
      copy_of(reader.bias.node).set_input(reader.bias.slot, constant(Tensor::of({layer().channels}, *bias), layer().name + "_bias"));
  }

  void set_integer_bias(const Reader& reader, const Grid& input) {
    const std::vector<float> bias = corrected_bias(reader).value();
    // One that is not finite has no codes.
    if (!std::ranges::all_of(bias, [](float x) { return std::isfinite(x); }))
      fail<ModelError>("a bias of layer '{}' is not finite; keep that layer", layer().name);
    std::vector<float> scales = static_scales(reader);
    for (float& scale : scales) scale *= input.scale;
    std::vector<int32_t> codes;
    for (const float scale : rounded().scales.data<float>()) {
      const double code = std::nearbyint(static_cast<double>(bias[codes.size()]) / scale / input.scale);
      codes.push_back(static_cast<int32_t>(std::clamp<double>(code, INT32_MIN, INT32_MAX)));
    }
    const Sizes shape{layer().channels};
    place_->set_input(2, op("DequantizeLinear",
                            {constant(Tensor::of(shape, codes), layer().name + "_bias"),
                             constant(Tensor::of(shape, scales), layer().name + "_bias_scale")},
                            {{"axis", int64_t{0}}}));
  }

  void rewrite(const Reader& reader) {
    Node& node = copy_of(reader.node);
    work_at(node);
    const bool is_static = writer_.to_ == Quantization::Int8 && reader.is_linear();
    if (is_static && reader.bias.node == reader.node)
      set_integer_bias(reader, calibration_.grids.at(reader.data()));
    else
      set_float_bias(reader);

    if (is_static)
      write_static(node, reader);
    else if (reader.role == Role::Product)
      layer().is_blocked ? write_blocked_product(node) : write_dynamic_product(node, reader);
    else if (reader.role == Role::Table)
      layer().is_blocked ? write_blocked_table(node) : write_table(node, reader);
    else
      write_stored(node, reader);
  }

  void write_static(Node& node, const Reader& reader) {
    std::vector<Value*>& input = quantized_inputs_[node.input(0)];
    if (input.empty()) input = {on_grid(node.input(0), calibration_.grids.at(reader.data()), node.input(0)->name)};
    node.set_input(0, input.front());
    Value* scales = shared("scale", Tensor::of({layer().channels}, static_scales(reader)));
    node.set_input(1, op("DequantizeLinear", {codes_for(reader), scales, channel_zeros()},
                         {{"axis", int64_t{reader.has_channels_last ? 1 : 0}}}));
  }

  void finish_product(Node& node, Value* product, Node& main) {
    replace(node, node.input(2) ? op("Add", {product, node.input(2)}) : product, main);
  }

  // Runtimes know this very sequence, and make one kernel of it.
  void write_dynamic_product(Node& node, const Reader& reader) {
    // What one subgraph computes, no other can read.
    std::vector<Value*> own;
    std::vector<Value*>& input = &node.input(0)->graph() == &node.graph() ? quantized_inputs_[node.input(0)] : own;
    if (input.empty()) input = add({.type = "DynamicQuantizeLinear"}, {node.input(0)}, 3).outputs();
    Value* sums = op("MatMulInteger", {input[0], codes_for(reader), input[2], channel_zeros()});
    Value* floats = as_floats(sums);
    Value* scales = op("Mul", {input[1], shared("scale", rounded().scales)});
    finish_product(node, op("Mul", {floats, scales}), *sums->producer());
  }

  void write_blocked_product(Node& node) {
    Node& product = add({.type = "MatMulNBits",
                         .domain = std::string(kMicrosoftDomain),
                         .attributes = {{"K", layer().depth},
                                        {"N", layer().channels},
                                        {"accuracy_level", kAccuracyLevel},
                                        {"bits", int64_t{current_.bits}},
                                        {"block_size", kBlockSize}}},
                        {node.input(0), shared("codes", rounded().codes), shared("scales", rounded().scales),
                         shared("zeros", rounded().zeros)});
    finish_product(node, product.output(), product);
  }

  void write_blocked_table(Node& node) {
    Value* shape = constant(int64_list({layer().channels, layer().depth * current_.bits / 8}), layer().name + "_shape");
    Node& gather = add({.type = "GatherBlockQuantized",
                        .domain = std::string(kMicrosoftDomain),
                        .attributes = {{"bits", int64_t{current_.bits}},
                                       {"block_size", kBlockSize},
                                       {"gather_axis", int64_t{0}},
                                       {"quantize_axis", int64_t{1}}}},
                       {op("Reshape", {shared("codes", rounded().codes), shape}), node.input(1),
                        shared("scales", rounded().scales), shared("zeros", rounded().zeros)});
    replace(node, gather.output(), gather);
  }

  void write_table(Node& node, const Reader& reader) {
    Value* codes = op("Gather", {codes_for(reader), node.input(1)});
    Value* scales = op("Gather", {shared("row_scale", rounded().scales.reshaped({layer().channels, 1})), node.input(1)});
    replace(node, op("Mul", {as_floats(codes), scales}), *codes->producer());
  }

  // Runtimes fold these when they load the model. A DequantizeLinear they would run for every request.
  void write_stored(Node& node, const Reader& reader) {
    Value* scales = constant(rounded().scales.reshaped(channel_shape(layer(), reader)), layer().name + "_scale");
    node.set_input(reader.slot, op("Mul", {as_floats(codes_for(reader)), scales}));
  }

  Writer& writer_;
  const Calibration& calibration_;
  std::span<const int> bits_;
  Module module_;
  Copier copier_{*module_.graph};
  Node* place_ = nullptr;
  Current current_;
  /// What the layers read in place of a value: its form on the grid, or its codes, scale and zero point.
  std::unordered_map<const Value*, std::vector<Value*>> quantized_inputs_;
};

const Rounded& Writer::rounded(size_t layer, int bits) {
  const Layer& source = layers_[layer];
  if (bits == source.bits) return calibration_.weights[layer];
  if (!widened_.contains(layer))
    widened_[layer] = round_weight(source, {bits, calibration_.divisors_of(source.readers.front().data())});
  return widened_[layer];
}

Module Writer::write(std::span<const int> bits) { return Draft(*this, bits).write(); }

}  // namespace skewline::quantizer
