#include "quantize/writer/layer_forms.h"

#include <cmath>

#include "base/fail.h"
#include "ir/elements.h"
#include "ops/operator_table.h"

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

/// The shape in which a number for each channel broadcasts against the weight, as the reader sees that.
Sizes channel_shape(const Layer& layer, const Reader& reader) {
  if (reader.has_channels_last) return {layer.channels};
  if (layer.weight->rank() == 2) return {layer.channels, 1};
  Sizes shape = layer.weight->tensor.shape();
  for (int64_t seen = 1; int64_t& size : shape) seen *= size = seen == layer.channels ? 1 : size;
  return shape;
}

/// Whether it is one product's result times a gate, as in a language model's feed-forward layers. A few
/// tokens there are thousands of times larger than the rest, which one range for all would round to nothing.
bool is_gated(const Value& data) {
  const auto is_projection = [](const Value* factor) {
    const Node* bias = factor->producer("Add");
    const auto is_product = [](const Value* value) {
      return value->producer("MatMul") || value->producer("Gemm");
    };
    return factor->sole_user() &&
           (bias ? std::ranges::any_of(bias->inputs(), is_product) : is_product(factor));
  };
  const Node* gate = data.producer("Mul");
  return gate && std::ranges::none_of(gate->inputs(), &Value::is_constant) &&
         std::ranges::any_of(gate->inputs(), is_projection);
}

class LayerWriter {
 public:
  LayerWriter(ModelDraft& draft, const Layer& layer, const Rounded& rounded, int bits, Quantization to)
      : draft_(draft), layer_(layer), rounded_(rounded), bits_(bits), to_(to) {}

  void rewrite(const Reader& reader) {
    Node& node = draft_.copy_of(reader.node);
    draft_.work_at(node);
    const bool is_static = to_ == Quantization::Int8 && reader.is_linear();
    if (is_static && reader.bias.node == reader.node)
      set_integer_bias(node, reader);
    else
      set_float_bias(reader);

    if (is_static)
      write_static(node, reader);
    else if (reader.role == Role::Product)
      layer_.is_blocked ? write_blocked_product(node) : write_dynamic_product(node, reader);
    else if (reader.role == Role::Table)
      layer_.is_blocked ? write_blocked_table(node) : write_table(node, reader);
    else
      write_stored(node, reader);
  }

 private:
  const Grid& input_grid(const Reader& reader) const { return draft_.calibration().grids.at(reader.data()); }

  Value* as_floats(Value* integers) {
    return draft_.op("Cast", {integers}, {{"to", static_cast<int64_t>(DType::Float32)}});
  }

  /// A constant that the layer's readers share. It is made on first use.
  Value* shared(const std::string& part, FunctionRef<Tensor()> make) {
    Value*& value = constants_[part];
    if (!value)
      value = draft_.constant(make(),
                              (layer_.weight->name.empty() ? layer_.name : layer_.weight->name) + "_" + part);
    return value;
  }

  Value* shared(const std::string& part, const Tensor& tensor) {
    return shared(part, [&] { return tensor; });
  }

  /// The 8-bit codes. They are stored as the first reader wants them.
  Value* codes_for(const Reader& reader) {
    const bool is_stored_in_columns = wants_columns(layer_.readers.front());
    Value* codes = shared("codes", [&] {
      if (is_stored_in_columns) return transposed(rounded_.codes);
      return layer_.weight->rank() == 2 ? rounded_.codes
                                        : rounded_.codes.reshaped(layer_.weight->tensor.shape());
    });
    return wants_columns(reader) == is_stored_in_columns
               ? codes
               : draft_.op("Transpose", {codes}, {{"perm", Ints{1, 0}}});
  }

  /// MatMulInteger cannot transpose, as Gemm can.
  bool wants_columns(const Reader& reader) const {
    return reader.has_channels_last || (to_ == Quantization::Int8Dynamic && reader.role == Role::Product);
  }

  Value* channel_zeros() {
    return shared("zero",
                  [&] { return Tensor::of({layer_.channels}, std::vector<int8_t>(layer_.channels)); });
  }

  /// The node's result is `result` from now on, whose own node `main` takes its name.
  static void replace(Node& node, Value* result, Node& main) {
    main.name = node.name;
    result->name = node.output()->name;
    node.output()->replace_uses_with(result);
  }

  /// The weights' scales, which also divide an equalized result.
  std::vector<float> static_scales(const Reader& reader) const {
    const std::span<const float> own = rounded_.scales.data<float>();
    std::vector<float> scales(own.begin(), own.end());
    std::ranges::transform(scales, draft_.result_divisors(reader), scales.begin(), std::divides());
    return scales;
  }

  /// The bias with what rounding took from the mean added back, or nothing if the reader has no place for
  /// one.
  std::optional<std::vector<float>> corrected_bias(const Reader& reader) const {
    if (!reader.bias.node) return std::nullopt;
    std::vector<float> bias =
        layer_.corrects_bias() ? rounded_.lost_means : std::vector<float>(layer_.channels);
    if (const Value* own = reader.bias.node->input(reader.bias.slot))
      std::ranges::transform(bias, own->tensor.data<float>(), bias.begin(), std::plus());
    return bias;
  }

  void set_float_bias(const Reader& reader) {
    if (const auto bias = corrected_bias(reader))
      draft_.copy_of(reader.bias.node)
          .set_input(reader.bias.slot,
                     draft_.constant(Tensor::of({layer_.channels}, *bias), layer_.name + "_bias"));
  }

  void set_integer_bias(Node& node, const Reader& reader) {
    const Grid& input = input_grid(reader);
    const std::vector<float> bias = corrected_bias(reader).value();
    // One that is not finite has no codes.
    if (!std::ranges::all_of(bias, [](float x) { return std::isfinite(x); }))
      fail<ModelError>("a bias of layer '{}' is not finite; keep that layer", layer_.name);
    std::vector<float> scales = static_scales(reader);
    for (float& scale : scales) scale *= input.scale;
    std::vector<int32_t> codes;
    for (const float scale : rounded_.scales.data<float>()) {
      const double code = std::nearbyint(static_cast<double>(bias[codes.size()]) / scale / input.scale);
      codes.push_back(static_cast<int32_t>(std::clamp<double>(code, INT32_MIN, INT32_MAX)));
    }
    const Sizes shape{layer_.channels};
    node.set_input(2, draft_.op("DequantizeLinear",
                                {draft_.constant(Tensor::of(shape, codes), layer_.name + "_bias"),
                                 draft_.constant(Tensor::of(shape, scales), layer_.name + "_bias_scale")},
                                {{"axis", int64_t{0}}}));
  }

  void write_static(Node& node, const Reader& reader) {
    node.set_input(0, draft_.on_grid(node.input(0), input_grid(reader)));
    Value* scales = shared("scale", Tensor::of({layer_.channels}, static_scales(reader)));
    node.set_input(1, draft_.op("DequantizeLinear", {codes_for(reader), scales, channel_zeros()},
                                {{"axis", int64_t{reader.has_channels_last ? 1 : 0}}}));
  }

  void finish_product(Node& node, Value* product, Node& main) {
    replace(node, node.input(2) ? draft_.op("Add", {product, node.input(2)}) : product, main);
  }

  // Runtimes know this very sequence, and make one kernel of it.
  void write_dynamic_product(Node& node, const Reader& reader) {
    Value* peaks = is_gated(*reader.data()) ? row_peaks(node.input(0)) : nullptr;
    const std::vector<Value*> input =
        draft_.dynamic_codes(peaks ? draft_.op("Div", {node.input(0), peaks}) : node.input(0));
    Value* sums = draft_.op("MatMulInteger", {input[0], codes_for(reader), input[2], channel_zeros()});
    Value* floats = as_floats(sums);
    Value* scales = draft_.op("Mul", {input[1], shared("scale", rounded_.scales)});
    Value* product = draft_.op("Mul", {floats, scales});
    finish_product(node, peaks ? draft_.op("Mul", {product, peaks}) : product, *sums->producer());
  }

  /// The largest magnitude in each row, and never 0.
  Value* row_peaks(Value* x) {
    constexpr int kAxesAreInputSince = 18;
    Value* magnitudes = draft_.op("Abs", {x});
    Value* peaks = draft_.opset() >= kAxesAreInputSince
                       ? draft_.op("ReduceMax", {magnitudes, shared("last_axis", int64_list({-1}))})
                       : draft_.op("ReduceMax", {magnitudes}, {{"axes", Ints{-1}}});
    return draft_.op("Max", {peaks, shared("least_peak", Tensor::of<float>({}, {1e-30F}))});
  }

  /// With AVX-512, ONNX Runtime 1.26 ignores the zero points of a MatMulNBits if they are an outer graph's.
  Value* zeros_for(Node& product) {
    if (draft_.is_main(product.graph())) return shared("zeros", rounded_.zeros);
    Value* zeros = product.graph().add_constant(rounded_.zeros, layer_.name + "_zeros");
    zeros->is_initializer = true;
    return zeros;
  }

  void write_blocked_product(Node& node) {
    Node& product = draft_.add(
        {.type = "MatMulNBits",
         .domain = std::string(kMicrosoftDomain),
         .attributes = {{"K", layer_.depth},
                        {"N", layer_.channels},
                        {"accuracy_level", kAccuracyLevel},
                        {"bits", int64_t{bits_}},
                        {"block_size", kBlockSize}}},
        {node.input(0), shared("codes", rounded_.codes), shared("scales", rounded_.scales), zeros_for(node)});
    finish_product(node, product.output(), product);
  }

  void write_blocked_table(Node& node) {
    Value* shape =
        draft_.constant(int64_list({layer_.channels, layer_.depth * bits_ / 8}), layer_.name + "_shape");
    Node& gather = draft_.add({.type = "GatherBlockQuantized",
                               .domain = std::string(kMicrosoftDomain),
                               .attributes = {{"bits", int64_t{bits_}},
                                              {"block_size", kBlockSize},
                                              {"gather_axis", int64_t{0}},
                                              {"quantize_axis", int64_t{1}}}},
                              {draft_.op("Reshape", {shared("codes", rounded_.codes), shape}), node.input(1),
                               shared("scales", rounded_.scales), shared("zeros", rounded_.zeros)});
    replace(node, gather.output(), gather);
  }

  void write_table(Node& node, const Reader& reader) {
    Value* codes = draft_.op("Gather", {codes_for(reader), node.input(1)});
    Value* scales = draft_.op(
        "Gather", {shared("row_scale", rounded_.scales.reshaped({layer_.channels, 1})), node.input(1)});
    replace(node, draft_.op("Mul", {as_floats(codes), scales}), *codes->producer());
  }

  // Runtimes fold these when they load the model. A DequantizeLinear they would run for every request.
  void write_stored(Node& node, const Reader& reader) {
    Value* scales =
        draft_.constant(rounded_.scales.reshaped(channel_shape(layer_, reader)), layer_.name + "_scale");
    node.set_input(reader.slot, draft_.op("Mul", {as_floats(codes_for(reader)), scales}));
  }

  ModelDraft& draft_;
  const Layer& layer_;
  const Rounded& rounded_;
  int bits_;
  Quantization to_;
  std::map<std::string, Value*> constants_;
};

}  // namespace

void write_layer(ModelDraft& draft, const Layer& layer, const Rounded& rounded, int bits, Quantization to) {
  LayerWriter writer(draft, layer, rounded, bits, to);
  for (const Reader& reader : layer.readers) writer.rewrite(reader);
}

}  // namespace skewline::quantizer
