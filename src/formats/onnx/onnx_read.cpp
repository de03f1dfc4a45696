#include <onnx/defs/parser.h>

#include <unordered_map>

#include "base/text.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_annotations.h"
#include "formats/onnx/onnx_notes.h"
#include "formats/onnx/onnx_proto.h"
#include "formats/onnx/onnx_scan.h"
#include "formats/onnx/onnx_weights.h"

namespace skewline {
namespace {

template <class Proto>
using List = google::protobuf::RepeatedPtrField<Proto>;

std::string canonical_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

Opsets opsets_from(const List<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const auto& entry : imports) {
    // The specification binds nodes to the highest version that is imported.
    int& version = opsets[canonical_domain(entry.domain())];
    version = std::max(version, static_cast<int>(std::clamp<int64_t>(entry.version(), 0, INT32_MAX)));
  }
  return opsets;
}

Port port_from(onnx::ValueInfoProto& proto) try {
  Port port{proto.name(), type_from(proto.type())};
  proto.clear_name();
  port.unparsed = proto.SerializeAsString();
  return port;
} catch (const Error& error) {
  fail("'{}': {}", proto.name(), error.what());
}

/// Takes each message apart, so that what is left of it is what the IR does not model.
class Reader {
 public:
  explicit Reader(WeightSource& weights) : weights_(weights) {}

  Module read_model(onnx::ModelProto& proto) {
    if (!proto.has_graph()) fail("it has no graph, so it is truncated or is no ONNX model");
    module_.ir_version = proto.ir_version();
    module_.opsets = opsets_from(proto.opset_import());
    if (module_.opsets.empty()) {
      if (module_.ir_version >= 3) fail("it imports no operator set, so it is probably truncated");
      module_.opsets[""] = 1;
    }
    opsets_ = &module_.opsets;
    read_graph(*proto.mutable_graph(), *module_.graph);
    for (onnx::FunctionProto& function : *proto.mutable_functions())
      module_.functions.push_back(read_function(function));
    proto.clear_ir_version();
    proto.clear_opset_import();
    proto.clear_graph();
    proto.clear_functions();
    module_.unparsed = proto.SerializeAsString();
    module_.has_external_data = weights_.used_external_data();
    stash_annotated_constants(module_);
    return std::move(module_);
  }

 private:
  using Scope = std::unordered_map<std::string_view, Value*>;

  void define(Value* value) {
    if (value->name.empty()) fail("an input or an initializer has no name");
    if (!scopes_.back().emplace(value->name, value).second) fail("'{}' is defined twice", value->name);
  }

  Value* find(const std::string& name) const {
    for (size_t depth = scopes_.size(); depth-- > 0;) {
      if (const auto found = scopes_[depth].find(name); found != scopes_[depth].end()) return found->second;
    }
    return nullptr;
  }

  void add_output(Graph& graph, Port port) const {
    Value* value = find(port.name);
    if (!value) fail("nothing produces the output '{}'", port.name);
    graph.add_output(std::move(port), value);
  }

  void read_graph(onnx::GraphProto& proto, Graph& graph) {
    scopes_.emplace_back();
    graph.name = proto.name();
    read_inputs_and_initializers(proto, graph);
    read_nodes(*proto.mutable_node(), graph);
    read_declarations(*proto.mutable_value_info());
    for (onnx::ValueInfoProto& output : *proto.mutable_output()) add_output(graph, port_from(output));
    scopes_.pop_back();
    proto.clear_name();
    proto.clear_node();
    proto.clear_initializer();
    proto.clear_sparse_initializer();
    proto.clear_input();
    proto.clear_output();
    proto.clear_value_info();
    graph.unparsed = proto.SerializeAsString();
  }

  void read_inputs_and_initializers(onnx::GraphProto& proto, Graph& graph) {
    std::vector<Port> ports;
    for (onnx::ValueInfoProto& input : *proto.mutable_input()) ports.push_back(port_from(input));
    std::unordered_map<std::string, Port*> port_named;
    for (Port& port : ports) port_named[port.name] = &port;

    const auto add_initializer = [&](const std::string& name, const Tensor& tensor) -> Value* {
      if (const auto port = port_named.find(name); port != port_named.end()) {
        port->second->fallback = tensor;
        if (module_.ir_version >= kFirstIrWithDefaults) return nullptr;
      }
      Value* constant = graph.add_constant(tensor, name);
      constant->is_initializer = true;
      define(constant);
      return constant;
    };
    for (const onnx::TensorProto& initializer : proto.initializer()) {
      if (Value* constant = add_initializer(initializer.name(), weights_.read(initializer))) {
        onnx::TensorProto notes;
        if (initializer.has_doc_string()) notes.set_doc_string(initializer.doc_string());
        *notes.mutable_metadata_props() = initializer.metadata_props();
        constant->unparsed = notes.SerializeAsString();
        constant->is_initializer = std::ranges::none_of(
            notes.metadata_props(), [](const auto& entry) { return entry.key() == kNoWeightKey; });
      }
    }
    for (const onnx::SparseTensorProto& sparse : proto.sparse_initializer()) {
      if (Value* constant = add_initializer(sparse.values().name(), read_sparse(sparse))) {
        constant->sparse_form = sparse.SerializeAsString();
      }
    }
    for (Port& port : ports) {
      if (!port.fallback || module_.ir_version >= kFirstIrWithDefaults)
        define(graph.add_input(std::move(port)));
    }
  }

  static Tensor read_sparse(const onnx::SparseTensorProto& proto) try {
    return tensor_from(proto);
  } catch (const Error& error) {
    fail("sparse tensor '{}': {}", proto.values().name(), error.what());
  }

  void read_declarations(List<onnx::ValueInfoProto>& declarations) {
    for (onnx::ValueInfoProto& proto : declarations) {
      const auto found = scopes_.back().find(proto.name());
      if (found == scopes_.back().end() || !found->second->producer()) continue;
      Port port = port_from(proto);
      found->second->declared = std::make_shared<Type>(std::move(port.declared));
      found->second->unparsed = std::move(port.unparsed);
    }
  }

  // Two passes, because files are not always sorted.
  void read_nodes(List<onnx::NodeProto>& protos, Graph& graph) {
    scopes_.back().reserve(protos.size());
    std::vector<Node*> nodes;
    for (const onnx::NodeProto& proto : protos) nodes.push_back(create_node(proto, graph));
    for (int index = 0; index < protos.size(); ++index) {
      if (nodes[index]) connect_node(protos[index], *nodes[index]);
    }
    graph.sort();
  }

  Operator operator_from(const onnx::NodeProto& proto) {
    Operator op{proto.op_type(), canonical_domain(proto.domain()), proto.overload()};
    if (op.is_internal()) fail("the operator type '{}' is reserved", op.type);
    const auto opset = opsets_->find(op.domain);
    if (opset == opsets_->end())
      fail("it uses {} of the domain '{}', which it does not import", op.type, op.domain);
    op.version = opset->second;
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      if (attribute.has_g() || attribute.graphs_size() > 0) continue;
      op.attributes.add(
          attribute_from(attribute, [&](const onnx::TensorProto& t) { return weights_.read(t); }));
    }
    return op;
  }

  /// Null for a Constant.
  Node* create_node(const onnx::NodeProto& proto, Graph& graph) {
    Operator op = operator_from(proto);
    const int32_t origin = node_count_++;
    if (op.is("Constant") && proto.output_size() == 1 && proto.input_size() == 0) {
      if (const Tensor tensor = constant_from(op.attributes)) {
        define(graph.add_constant(tensor, proto.output(0)));
        return nullptr;
      }
    }
    Node& node = graph.add_node(std::move(op), {}, proto.output_size());
    node.name = proto.name();
    node.origins = {origin};
    for (int index = 0; index < proto.output_size(); ++index) {
      node.output(index)->name = proto.output(index);
      if (!proto.output(index).empty()) define(node.output(index));
    }
    return &node;
  }

  void connect_node(onnx::NodeProto& proto, Node& node) {
    for (int slot = 0; slot < proto.input_size(); ++slot) {
      const std::string& name = proto.input(slot);
      Value* value = name.empty() ? nullptr : find(name);
      if (!value && !name.empty()) fail("{} reads '{}', which nothing produces", node.describe(), name);
      node.set_input(slot, value);
    }
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
      if (attribute.has_g()) read_graph(*attribute.mutable_g(), node.add_subgraph(attribute.name()));
      for (onnx::GraphProto& item : *attribute.mutable_graphs())
        read_graph(item, node.add_subgraph(attribute.name(), true));
    }
    proto.clear_input();
    proto.clear_output();
    proto.clear_name();
    proto.clear_op_type();
    proto.clear_domain();
    proto.clear_overload();
    proto.clear_attribute();
    node.unparsed = proto.SerializeAsString();
  }

  Function read_function(onnx::FunctionProto& proto) try {
    Function function{canonical_domain(proto.domain()), proto.name(), proto.overload(),
                      opsets_from(proto.opset_import())};
    // A body may lean on the model's imports.
    Opsets visible = function.opsets;
    visible.insert(module_.opsets.begin(), module_.opsets.end());
    opsets_ = &visible;
    function.attribute_names.assign(proto.attribute().begin(), proto.attribute().end());
    for (const onnx::AttributeProto& attribute : proto.attribute_proto()) {
      function.attribute_defaults.add(
          attribute_from(attribute, [](const onnx::TensorProto& t) { return tensor_from(t); }));
    }
    scopes_.emplace_back();
    for (const std::string& name : proto.input()) define(function.body->add_input({name}));
    read_nodes(*proto.mutable_node(), *function.body);
    read_declarations(*proto.mutable_value_info());
    for (const std::string& name : proto.output()) add_output(*function.body, {name});
    scopes_.pop_back();
    opsets_ = &module_.opsets;

    onnx::FunctionProto rest = proto;
    rest.clear_domain();
    rest.clear_name();
    rest.clear_overload();
    rest.clear_opset_import();
    rest.clear_attribute();
    rest.clear_attribute_proto();
    rest.clear_input();
    rest.clear_output();
    rest.clear_node();
    rest.clear_value_info();
    function.unparsed = rest.SerializeAsString();
    return function;
  } catch (const Error& error) {
    fail("function '{}': {}", proto.name(), error.what());
  }

  WeightSource& weights_;
  Module module_;
  const Opsets* opsets_ = nullptr;
  std::vector<Scope> scopes_;
  int32_t node_count_ = 0;
};

/// The files that people most often mistake for a model.
void refuse_lookalikes(std::span<const std::byte> bytes) {
  const std::string_view start(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (start.empty()) fail("it is empty");
  if (start.starts_with("version https://git-lfs"))
    fail("it is a Git LFS pointer; run `git lfs pull` to get the model");
  if (start.starts_with("PK\3\4"))
    fail("it is a zip archive, such as a PyTorch checkpoint, and not an ONNX model");
  if (start.starts_with("<!") || start.starts_with("<html")) fail("it is a web page, not an ONNX model");
}

Module read_from(WeightSource& weights, const std::string& label) try {
  refuse_lookalikes(weights.model_bytes().bytes);
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  if (!proto.ParseFromString(strip_raw_data(weights.model_bytes())))
    fail("it is damaged, or is no ONNX model");
  return Reader(weights).read_model(proto);
} catch (const Error& error) {
  fail<ModelError>("cannot load {}: {}", label, error.what());
}

WeightSource open_model(const std::filesystem::path& path) try {
  return WeightSource(path);
} catch (const Error& error) {
  throw ModelError(error.what());
}

}  // namespace

Module read_onnx(const std::filesystem::path& path) {
  WeightSource weights = open_model(path);
  return read_from(weights, path.string());
}

Module decode_onnx(std::string bytes) {
  WeightSource weights(std::move(bytes));
  return read_from(weights, "the model");
}

Module parse_onnx_text(const std::string& source) {
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, source.c_str());
  if (!status.IsOK()) throw ModelError(status.ErrorMessage());
  return decode_onnx(proto.SerializeAsString());
}

}  // namespace skewline
