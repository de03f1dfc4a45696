#include "quantize/layers.h"

#include <fnmatch.h>

#include <map>

#include "base/text.h"
#include "ir/tensor_storage.h"
#include "ops/axes.h"

namespace skewline::quantizer {
namespace {

/// Smaller tables save next to nothing.
constexpr int64_t kLeastTableRows = 256;
constexpr int64_t kLeastTableDepth = 16;

bool is_weight(const Value* value) {
  return value && value->is_constant() && value->dtype == DType::Float32 && value->rank() >= 2 &&
         value->tensor.size() > 0;
}

/// The weight that `value` is, or is the transpose of; or null.
Value* weight_behind(Value* value) {
  if (!value || is_weight(value)) return value;
  const Node* transpose = value->producer("Transpose");
  const bool is_turned =
      transpose && is_weight(transpose->input(0)) && permutation_of(OpView(*transpose)) == Ints{1, 0};
  return is_turned ? transpose->input(0) : nullptr;
}

bool is_plain_gemm(const Node& gemm) {
  return gemm.attributes.integer("transA", 0) == 0 && gemm.attributes.real("alpha", 1) == 1 &&
         gemm.attributes.real("beta", 1) == 1;
}

/// The ways in which the node would read a weight, if it had one there.
std::vector<Reader> readers_in(Node& node) {
  if (node.output_count() == 0) return {};
  if (node.is("MatMul")) return {{&node, 1, Role::Product, true}, {&node, 0, Role::Other, false}};
  if (node.is("Gemm")) {
    return {{&node, 1, is_plain_gemm(node) ? Role::Product : Role::Other,
             node.attributes.integer("transB", 0) == 0}};
  }
  if (node.is("Conv")) return {{&node, 1, Role::Convolution, false}};
  if (node.is("ConvTranspose")) return {{&node, 1, Role::Other, false}};
  if (node.is("LSTM") || node.is("GRU") || node.is("RNN"))
    return {{&node, 1, Role::Other, false}, {&node, 2, Role::Other, false}};
  if (node.is("Gather") && node.attributes.integer("axis", 0) == 0) return {{&node, 0, Role::Table, false}};
  return {};
}

Use bias_of(Node& node, int64_t channels) {
  const auto is_bias = [&](const Value* value) {
    return value->is_constant() && value->tensor.shape() == Sizes{channels};
  };
  if (!node.is("MatMul")) return !node.input(2) || is_bias(node.input(2)) ? Use{&node, 2} : Use{};
  Node* sum = node.output()->sole_user();
  if (!sum || !sum->is("Add")) return {};
  const size_t slot = sum->input(0) == node.output() ? 1 : 0;
  return is_bias(sum->input(slot)) ? Use{sum, slot} : Use{};
}

std::string name_of(const Reader& reader, const Value& weight) {
  const Node& node = *reader.node;
  return !node.name.empty() ? node.name : !weight.name.empty() ? weight.name : node.output()->name;
}

/// A layer with this reader alone, if its operand is a weight that is worth quantizing.
std::optional<Layer> layer_of(Reader reader, Quantization to) {
  Value* operand = reader.node->input(reader.slot);
  Value* weight = weight_behind(operand);
  if (!weight) return std::nullopt;
  const Sizes& shape = weight->tensor.shape();
  const bool is_matrix = shape.size() == 2;
  if (!is_matrix && (reader.node->is("MatMul") || reader.role == Role::Table)) return std::nullopt;
  const bool has_channels_last = reader.has_channels_last != (weight != operand);
  const bool is_recurrent = !is_matrix && !reader.node->type.starts_with("Conv");
  const int64_t channels = has_channels_last ? shape[1] : is_recurrent ? shape[0] * shape[1] : shape[0];
  const int64_t depth = weight->tensor.size() / channels;
  if (reader.role == Role::Table && (channels < kLeastTableRows || depth < kLeastTableDepth))
    return std::nullopt;
  if (reader.role == Role::Convolution) {
    const int64_t groups = reader.node->attributes.integer("group", 1);
    if (groups < 1 || channels % groups != 0) return std::nullopt;
  }
  // Static ranges come from watching the input.
  if (to == Quantization::Int8 && reader.is_linear() && !reader.is_observable()) reader.role = Role::Other;
  if (reader.is_linear()) reader.bias = bias_of(*reader.node, channels);
  return Layer{name_of(reader, *weight), weight, has_channels_last, channels, depth, {reader}};
}

/// Readers of one weight share its codes if this is equal.
std::pair<Role, int64_t> form_of(const Layer& layer, Quantization to) {
  const Role role = layer.readers.front().role;
  // GatherBlockQuantized and MatMulNBits agree on zero points only if those of a channel fill whole bytes.
  const bool may_tie = to != Quantization::Int4 || layer.depth % (2 * kBlockSize) == 0;
  return {role == Role::Table && may_tie ? Role::Product : role, layer.groups()};
}

bool is_summed_in_pairs(const Layer& layer, Quantization to) {
  const Role role = layer.readers.front().role;
  if (role != Role::Convolution) return role == Role::Product && to != Quantization::Int4;
  const bool is_depthwise = layer.groups() == layer.channels && layer.weight->tensor.shape()[1] == 1;
  return to == Quantization::Int8 && !is_depthwise;
}

std::vector<std::string> names_of(const Layer& layer, const SourceNames& source) {
  std::vector<std::string> names{layer.name, layer.weight->name};
  for (const Reader& reader : layer.readers) {
    for (const int32_t origin : reader.node->origins) {
      if (origin < std::ssize(source))
        names.insert(names.end(), source[origin].begin(), source[origin].end());
    }
  }
  std::erase(names, "");
  return names;
}

}  // namespace

int64_t Layer::groups() const {
  const Reader& first = readers.front();
  return first.role == Role::Convolution ? first.node->attributes.integer("group", 1) : 1;
}

WeightMatrix::WeightMatrix(const Layer& layer)
    : tensor_(TensorStorage::transient(layer.weight->tensor)),
      elements_(tensor_.data<float>()),
      channel_stride_(layer.has_channels_last ? 1 : layer.depth),
      depth_stride_(layer.has_channels_last ? layer.channels : 1) {}

WeightMatrix::~WeightMatrix() { TensorStorage::release_pages(tensor_); }

std::vector<Layer> find_layers(const Graph& graph, Quantization to) {
  std::vector<Layer> layers;
  std::map<std::tuple<const Value*, bool, std::pair<Role, int64_t>>, size_t> known;
  graph.for_each_node([&](Node& node) {
    for (const Reader& reader : readers_in(node)) {
      std::optional<Layer> layer = layer_of(reader, to);
      if (!layer) continue;
      const auto [entry, is_new] =
          known.try_emplace({layer->weight, layer->has_channels_last, form_of(*layer, to)}, layers.size());
      if (is_new)
        layers.push_back(std::move(*layer));
      else
        layers[entry->second].readers.push_back(layer->readers.front());
    }
  });
  for (Layer& layer : layers) {
    std::ranges::stable_partition(layer.readers, &Reader::is_linear);
    layer.name = name_of(layer.readers.front(), *layer.weight);
    layer.is_blocked = to == Quantization::Int4 && layer.readers.front().role == Role::Product;
    layer.is_summed_in_pairs = is_summed_in_pairs(layer, to);
    layer.bits = layer.is_blocked ? 4 : 8;
  }
  return layers;
}

SourceNames source_names(const Graph& graph) {
  SourceNames names;
  graph.for_each_node([&](const Node& node) {
    for (const int32_t origin : node.origins) {
      names.resize(std::max<size_t>(names.size(), origin + 1));
      names[origin].push_back(node.name);
      for (const Value* input : node.inputs()) {
        if (input && input->is_constant()) names[origin].push_back(input->name);
      }
    }
  });
  return names;
}

void keep_layers(std::vector<Layer>& layers, const std::vector<std::string>& globs,
                 const SourceNames& names) {
  std::vector<std::string> known;
  std::ranges::transform(layers, std::back_inserter(known), &Layer::name);
  for (const std::string& glob : globs) {
    const auto matches = [&](const std::string& name) {
      return glob == name || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
    };
    bool is_used = false;
    for (Layer& layer : layers) {
      if (std::ranges::none_of(names_of(layer, names), matches)) continue;
      layer.bits = kFloatBits;
      is_used = true;
    }
    if (!is_used)
      fail<OptionError>("cannot keep '{}': it matches no layer, such as '{}'{}", glob, known.front(),
                        suggest(glob, known));
  }
}

}  // namespace skewline::quantizer
