#include "formats/compiled/graph_records.h"

#include <unordered_map>

#include "base/limits.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"
#include "ir/verify.h"

namespace skewline::compiled {
namespace {

enum class DimKind : uint8_t { Constant, Unknown, Named, Symbol };
enum class TensorKind : uint8_t { None, Strings, Kept };

/// A fused node adds a level to those of the model.
constexpr int kMostNesting = limits::kGraphNesting + 2;

class GraphWriter {
 public:
  explicit GraphWriter(RecordWriter& out) : out_(out) {}

  std::vector<Tensor> take_tensors() { return std::move(tensors_); }

  void put_graph(const Graph& graph) {
    out_.put(graph.name);
    out_.put(graph.unparsed);
    out_.put_count(graph.input_ports().size());
    for (size_t index = 0; const Value* input : graph.inputs()) {
      put_port(graph.input_ports()[index++]);
      put_value(*input);
    }
    const std::vector<Value*> constants = graph.constants();
    out_.put_count(constants.size());
    for (const Value* constant : constants) {
      put_tensor(constant->tensor);
      put_value(*constant);
    }
    const std::vector<Node*> nodes = graph.nodes();
    out_.put_count(nodes.size());
    for (size_t index = 0; index < nodes.size(); ++index) {
      put_node(*nodes[index]);
      places_[nodes[index]] = index;
    }
    out_.put_count(graph.outputs().size());
    for (size_t index = 0; const Value* output : graph.outputs()) {
      put_port(graph.output_ports()[index++]);
      out_.put_count(numbers_.at(output));
    }
  }

 private:
  void put_dim(const Dim& dim) {
    if (dim.is_constant()) {
      out_.put(DimKind::Constant);
      out_.put(dim.value());
    } else if (const std::string* name = dim.name()) {
      out_.put(DimKind::Named);
      out_.put(*name);
    } else {
      out_.put(dim.is_unknown() ? DimKind::Unknown : DimKind::Symbol);
      if (!dim.is_unknown()) out_.put_count(symbols_.try_emplace(dim, symbols_.size()).first->second);
    }
  }

  void put_dims(const std::optional<std::vector<Dim>>& dims) {
    out_.put(dims.has_value());
    if (!dims) return;
    out_.put_count(dims->size());
    for (const Dim& dim : *dims) put_dim(dim);
  }

  void put_type(const Type& type) {
    out_.put(type.dtype);
    put_dims(type.shape);
    out_.put(type.container);
  }

  void put_tensor(const Tensor& tensor) {
    out_.put(!tensor                           ? TensorKind::None
             : tensor.dtype() == DType::String ? TensorKind::Strings
                                               : TensorKind::Kept);
    if (!tensor) return;
    out_.put(tensor.shape());
    if (tensor.dtype() == DType::String) return out_.put(tensor.strings());
    const auto [entry, is_new] = storages_.try_emplace(TensorStorage::identity(tensor), tensors_.size());
    if (is_new) tensors_.push_back(tensor);
    out_.put_count(entry->second);
  }

  void put_port(const Port& port) {
    out_.put(port.name);
    put_type(port.declared);
    put_tensor(port.fallback);
    out_.put(port.unparsed);
    out_.put(port.is_reusable);
  }

  void put_value(const Value& value) {
    numbers_.emplace(&value, numbers_.size());
    out_.put(value.name);
    out_.put(value.declared != nullptr);
    if (value.declared) put_type(*value.declared);
    out_.put(value.unparsed);
    out_.put(value.sparse_form);
    out_.put(value.is_initializer);
    if (value.is_constant()) return;
    put_type(value);
    // A symbol is never negative, as an element may be.
    std::optional<std::vector<Dim>> elements = value.elements;
    const auto may_be_negative = [](const Dim& dim) { return !dim.is_constant() && !dim.at_least(0); };
    if (elements) std::ranges::replace_if(*elements, may_be_negative, Dim::unknown());
    put_dims(elements);
  }

  void put_attribute(const Attribute& attribute) {
    out_.put(attribute.name);
    out_.put_count(attribute.value.index());
    const auto put = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, Tensor>)
        put_tensor(value);
      else if constexpr (std::is_same_v<T, EncodedAttribute>)
        out_.put(value.bytes);
      else if constexpr (std::is_same_v<T, AttributeReference>)
        fail("attribute '{}' refers to '{}', outside any function", attribute.name, value.name);
      else
        out_.put(value);
    };
    std::visit(put, attribute.value);
  }

  void put_node(const Node& node) {
    for (const std::string* words : {&node.type, &node.domain, &node.overload}) out_.put(*words);
    out_.put(node.version);
    out_.put(node.opaque);
    out_.put_count(std::ranges::distance(node.attributes));
    for (const Attribute& attribute : node.attributes) put_attribute(attribute);
    out_.put_count(node.inputs().size());
    for (const Value* input : node.inputs()) out_.put_count(numbers_.at(input));

    out_.put(node.name);
    out_.put(node.placement.backend);
    out_.put(node.placement.stage);
    out_.put(node.placement.recompute);
    out_.put(node.origins);
    out_.put(node.unparsed);
    out_.put_count(node.runs_after().size());
    for (const Node* earlier : node.runs_after()) out_.put_count(places_.at(earlier));
    out_.put_count(node.subgraphs().size());
    for (const Subgraph& inner : node.subgraphs()) {
      out_.put(inner.attribute);
      out_.put(inner.in_list);
      put_graph(*inner.graph);
    }
    out_.put_count(node.output_count());
    for (const Value* output : node.outputs()) put_value(*output);
  }

  struct HashDim {
    size_t operator()(const Dim& dim) const { return dim.hash(); }
  };

  RecordWriter& out_;
  /// In the order of their making. The first is an omitted input.
  std::unordered_map<const Value*, size_t> numbers_{{nullptr, 0}};
  std::unordered_map<const Node*, size_t> places_;
  std::unordered_map<Dim, size_t, HashDim> symbols_;
  std::unordered_map<const void*, size_t> storages_;
  std::vector<Tensor> tensors_;
};

/// The mirror of GraphWriter. Braces evaluate their elements in order.
class GraphReader {
 public:
  GraphReader(RecordReader& in, std::span<const Tensor> tensors) : in_(in), tensors_(tensors) {}

  void get_graph(Graph& graph, int nesting) {
    RecordReader::require(nesting <= kMostNesting);
    graph.name = words();
    graph.unparsed = words();
    for (size_t left = in_.count(); left > 0; --left) get_value(*graph.add_input(get_port()));
    for (size_t left = in_.count(); left > 0; --left) {
      const Tensor tensor = get_tensor();
      RecordReader::require(static_cast<bool>(tensor));
      get_value(*graph.add_constant(tensor));
    }
    std::vector<Node*> nodes;
    for (size_t left = in_.count(); left > 0; --left) nodes.push_back(&get_node(graph, nodes, nesting));
    for (size_t left = in_.count(); left > 0; --left) {
      Port port = get_port();
      graph.add_output(std::move(port), values_[in_.index(values_.size())]);
    }
  }

 private:
  std::string words() { return in_.get<std::string>(); }

  Dim get_dim() {
    switch (in_.choice(DimKind::Symbol)) {
      case DimKind::Constant:
        return in_.get<int64_t>();
      case DimKind::Unknown:
        return Dim::unknown();
      case DimKind::Named: {
        const auto [entry, is_new] = named_.try_emplace(words());
        if (is_new) entry->second = Dim::named(entry->first);
        return entry->second;
      }
      default: {
        const size_t number = in_.index(symbols_.size() + 1);
        return number == symbols_.size() ? symbols_.emplace_back(Dim::anonymous()) : symbols_[number];
      }
    }
  }

  std::optional<std::vector<Dim>> get_dims() {
    if (!in_.get<bool>()) return std::nullopt;
    std::vector<Dim> dims(in_.count());
    for (Dim& dim : dims) dim = get_dim();
    return dims;
  }

  Type get_type() { return {in_.choice(kLastDType), get_dims(), words()}; }

  Tensor get_tensor() {
    const TensorKind kind = in_.choice(TensorKind::Kept);
    if (kind == TensorKind::None) return {};
    auto shape = in_.get<Sizes>();
    if (kind == TensorKind::Kept) return tensors_[in_.index(tensors_.size())].reshaped(std::move(shape));
    return Tensor::of_strings(std::move(shape), in_.get<std::vector<std::string>>());
  }

  Port get_port() { return {words(), get_type(), get_tensor(), words(), in_.get<bool>()}; }

  void get_value(Value& value) {
    values_.push_back(&value);
    value.name = words();
    if (in_.get<bool>()) value.declared = std::make_shared<Type>(get_type());
    value.unparsed = words();
    value.sparse_form = words();
    value.is_initializer = in_.get<bool>();
    if (!value.is_constant()) value.set_facts({get_type(), get_dims()});
  }

  template <size_t kIndex = 0>
  AttributeValue get_alternative(size_t index) {
    using T = std::variant_alternative_t<kIndex, AttributeValue>;
    if constexpr (kIndex + 1 < std::variant_size_v<AttributeValue>) {
      if (index != kIndex) return get_alternative<kIndex + 1>(index);
    }
    if constexpr (std::is_same_v<T, Tensor>)
      return get_tensor();
    else if constexpr (std::is_same_v<T, EncodedAttribute> || std::is_same_v<T, AttributeReference>)
      return T{words()};
    else
      return in_.get<T>();
  }

  Node& get_node(Graph& graph, const std::vector<Node*>& earlier, int nesting) {
    Operator op{words(), words(), words(), in_.get<int>(), in_.get<bool>()};
    for (size_t left = in_.count(); left > 0; --left)
      op.attributes.add({words(), get_alternative(in_.index(std::variant_size_v<AttributeValue>))});
    std::vector<Value*> inputs(in_.count());
    for (Value*& input : inputs) input = values_[in_.index(values_.size())];

    Node& node = graph.add_node(std::move(op), inputs, 0);
    node.name = words();
    node.placement = {in_.get<int>(), in_.get<int>(), in_.choice(Recompute::Yes)};
    node.origins = in_.get<std::vector<int32_t>>();
    node.unparsed = words();
    for (size_t left = in_.count(); left > 0; --left) node.run_after(*earlier[in_.index(earlier.size())]);
    for (size_t left = in_.count(); left > 0; --left) {
      std::string attribute = words();
      get_graph(node.add_subgraph(std::move(attribute), in_.get<bool>()), nesting + 1);
    }
    for (size_t left = in_.count(); left > 0; --left) get_value(*node.add_output());
    return node;
  }

  RecordReader& in_;
  std::span<const Tensor> tensors_;
  std::vector<Value*> values_{nullptr};
  std::unordered_map<std::string, Dim> named_;
  std::vector<Dim> symbols_;
};

}  // namespace

std::vector<Tensor> put_graph(const Graph& graph, RecordWriter& writer) {
  GraphWriter graphs(writer);
  graphs.put_graph(graph);
  return graphs.take_tensors();
}

std::unique_ptr<Graph> get_graph(RecordReader& reader, std::span<const Tensor> tensors) {
  auto graph = std::make_unique<Graph>();
  GraphReader(reader, tensors).get_graph(*graph, 0);
  verify_structure(*graph);
  return graph;
}

}  // namespace skewline::compiled
