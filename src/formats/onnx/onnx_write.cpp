#include <unordered_set>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/onnx_annotations.h"
#include "formats/onnx/onnx_notes.h"
#include "formats/onnx/onnx_proto.h"
#include "formats/onnx/onnx_scan.h"
#include "formats/onnx/value_names.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

template <class Proto>
using List = google::protobuf::RepeatedPtrField<Proto>;

constexpr size_t kProtobufLimit = INT32_MAX;
constexpr size_t kSmallTensor = 1024;

/// Shape inference cannot read external data. It reads small tensors, and lists of sizes, which for a Split
/// are as long as its outputs are many.
bool may_decide_a_shape(const Tensor& tensor) {
  constexpr int64_t kLongestList = int64_t{1} << 20;
  const bool holds_sizes = tensor.dtype() == DType::Int64 || tensor.dtype() == DType::Int32;
  return tensor.byte_size() < kSmallTensor ||
         (holds_sizes && tensor.shape().size() == 1 && tensor.size() <= kLongestList);
}

/// An initializer of the main graph whose elements go straight to the file.
struct StreamedTensor {
  std::string header;
  Tensor tensor;
};

void store_opsets(const Opsets& opsets, List<onnx::OperatorSetIdProto>& imports) {
  for (const auto& [domain, version] : opsets) {
    onnx::OperatorSetIdProto& entry = *imports.Add();
    entry.set_domain(domain);
    entry.set_version(version);
  }
}

void store_declaration(const std::string& name, const Type& type, const std::string& unparsed,
                       onnx::ValueInfoProto& proto) {
  restore(unparsed, proto);
  proto.set_name(name);
  // An unchanged type keeps its spelling and its denotations.
  if (type.is_known() &&
      (type_from(proto.type()).to_string() != type.to_string() || !type.container.empty())) {
    store(type, *proto.mutable_type());
  }
}

/// Training would otherwise take every initializer of floats for a weight.
std::string notes_of(const Value& constant) {
  if (constant.is_initializer || !constant.unparsed.empty() || !is_float(constant.dtype) ||
      constant.rank() == 0)
    return constant.unparsed;
  onnx::TensorProto notes;
  notes.add_metadata_props()->set_key(kNoWeightKey);
  return notes.SerializeAsString();
}

class Writer {
 public:
  /// With `streamed`, the main graph's large initializers are listed there instead.
  Writer(const Module& module, const TensorPlacer& place, std::vector<StreamedTensor>* streamed)
      : module_(module), place_(place), streamed_(streamed) {}

  void store_model(onnx::ModelProto& proto) {
    restore(module_.unparsed, proto);
    proto.set_ir_version(module_.ir_version);
    store_opsets(module_.opsets, *proto.mutable_opset_import());
    store_graph(*module_.graph, nullptr, *proto.mutable_graph());
    for (const Function& function : module_.functions) store_function(function, *proto.add_functions());
  }

 private:
  void store_graph(const Graph& graph, const ValueNames* outer, onnx::GraphProto& proto) {
    const ValueNames names(graph, outer);
    restore(graph.unparsed, proto);
    settle_annotations(module_, proto, [&](const std::string& name) { return names.is_taken(name); });
    proto.set_name(graph.name.empty() ? "graph" : graph.name);
    const std::vector<Value*> inputs = graph.inputs();
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Port& port = graph.input_ports()[index];
      store_declaration(names[inputs[index]], port.declared, port.unparsed, *proto.add_input());
      if (port.fallback) store_initializer(port.fallback, names[inputs[index]], {}, graph, proto);
    }
    const bool old_ir = module_.ir_version < kFirstIrWithDefaults;
    for (const Value* constant : graph.constants()) {
      if (old_ir && outer) {
        store_constant_node(*constant, names, *proto.add_node());
      } else if (!constant->sparse_form.empty()) {
        restore(constant->sparse_form, *proto.add_sparse_initializer());
        proto.mutable_sparse_initializer()->rbegin()->mutable_values()->set_name(names[constant]);
      } else {
        store_initializer(constant->tensor, names[constant], notes_of(*constant), graph, proto);
        if (old_ir) store_declaration(names[constant], *constant, {}, *proto.add_input());
      }
    }
    store_nodes(graph, names, *proto.mutable_node(), *proto.mutable_value_info());
    for (size_t index = 0; index < graph.outputs().size(); ++index) {
      const Port& port = graph.output_ports()[index];
      store_declaration(names.output(index), port.declared, port.unparsed, *proto.add_output());
    }
  }

  void store_initializer(const Tensor& tensor, const std::string& name, const std::string& unparsed,
                         const Graph& graph, onnx::GraphProto& parent) {
    onnx::TensorProto proto;
    restore(unparsed, proto);
    proto.set_name(name);
    store_type_and_shape(tensor, proto);
    const bool is_large = !may_decide_a_shape(tensor);
    if (const auto location = is_large && place_ ? place_(tensor, name, graph) : std::nullopt) {
      proto.set_data_location(onnx::TensorProto::EXTERNAL);
      const auto note = [&](const char* key, const std::string& value) {
        onnx::StringStringEntryProto& entry = *proto.add_external_data();
        entry.set_key(key);
        entry.set_value(value);
      };
      note("location", location->file);
      note("offset", std::to_string(location->offset));
      note("length", std::to_string(tensor.byte_size()));
    } else if (is_large && streamed_ && &graph == module_.graph.get()) {
      const std::string fields = proto.SerializeAsString() +
                                 field_header(onnx::TensorProto::kRawDataFieldNumber, tensor.byte_size());
      const size_t size = fields.size() + tensor.byte_size();
      streamed_->push_back({field_header(onnx::GraphProto::kInitializerFieldNumber, size) + fields, tensor});
      return;
    } else {
      store(tensor, proto);
    }
    *parent.add_initializer() = std::move(proto);
  }

  static void store_constant_node(const Value& constant, const ValueNames& names, onnx::NodeProto& proto) {
    proto.set_op_type("Constant");
    proto.add_output(names[&constant]);
    store(Attribute{"value", constant.tensor}, *proto.add_attribute());
  }

  void store_nodes(const Graph& graph, const ValueNames& names, List<onnx::NodeProto>& nodes,
                   List<onnx::ValueInfoProto>& declarations) {
    // ONNX Runtime refuses two nodes of one name.
    std::unordered_set<std::string> node_names;
    for (const Node* node : graph.nodes()) {
      onnx::NodeProto& proto = *nodes.Add();
      store_node(*node, names, proto);
      if (!node->name.empty()) {
        std::string name = node->name;
        while (!node_names.insert(name).second) name += text("_{}", node_names.size());
        proto.set_name(std::move(name));
      }
      for (const Value* value : node->outputs()) {
        if (!value->declared || names[value].empty() || value->is_graph_output()) continue;
        store_declaration(names[value], value->shape ? *value : *value->declared, value->unparsed,
                          *declarations.Add());
      }
    }
    std::unordered_set<std::string> joined;
    for (size_t index = 0; index < graph.outputs().size(); ++index) {
      const std::string& source = names[graph.outputs()[index]];
      if (source == names.output(index) || !joined.insert(names.output(index)).second) continue;
      onnx::NodeProto& identity = *nodes.Add();
      identity.set_op_type("Identity");
      identity.add_input(source);
      identity.add_output(names.output(index));
    }
  }

  void store_node(const Node& node, const ValueNames& names, onnx::NodeProto& proto) {
    if (node.is_internal()) fail("{} exists only in memory, and cannot be written", node.describe());
    if (!node.unparsed.empty()) restore(node.unparsed, proto);
    proto.set_op_type(node.type);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    if (!node.overload.empty()) proto.set_overload(node.overload);
    for (const Value* input : node.inputs()) proto.add_input(names[input]);
    for (const Value* output : node.outputs()) proto.add_output(names[output]);
    for (const Attribute& attribute : node.attributes) store(attribute, *proto.add_attribute());
    onnx::AttributeProto* attribute = nullptr;
    for (const Subgraph& inner : node.subgraphs()) {
      if (!attribute || attribute->name() != inner.attribute) attribute = proto.add_attribute();
      attribute->set_name(inner.attribute);
      attribute->set_type(inner.in_list ? onnx::AttributeProto::GRAPHS : onnx::AttributeProto::GRAPH);
      store_graph(*inner.graph, &names, inner.in_list ? *attribute->add_graphs() : *attribute->mutable_g());
    }
  }

  void store_function(const Function& function, onnx::FunctionProto& proto) {
    const Graph& body = *function.body;
    const ValueNames names(body, nullptr);
    restore(function.unparsed, proto);
    proto.set_domain(function.domain);
    proto.set_name(function.name);
    if (!function.overload.empty()) proto.set_overload(function.overload);
    store_opsets(function.opsets, *proto.mutable_opset_import());
    for (const std::string& name : function.attribute_names) proto.add_attribute(name);
    for (const Attribute& attribute : function.attribute_defaults)
      store(attribute, *proto.add_attribute_proto());
    for (const Value* input : body.inputs()) proto.add_input(names[input]);
    for (const Value* constant : body.constants()) store_constant_node(*constant, names, *proto.add_node());
    store_nodes(body, names, *proto.mutable_node(), *proto.mutable_value_info());
    for (size_t index = 0; index < body.outputs().size(); ++index) proto.add_output(names.output(index));
  }

  const Module& module_;
  const TensorPlacer& place_;
  std::vector<StreamedTensor>* streamed_;
};

size_t weight_bytes(const Module& module) {
  size_t total = 0;
  module.graph->for_each_graph([&](const Graph& graph) {
    for (const Value* constant : graph.constants())
      total += constant->sparse_form.empty() ? constant->tensor.byte_size() : 0;
    for (const Port& port : graph.input_ports()) total += port.fallback.byte_size();
  });
  return total;
}

}  // namespace

void write_elements(const Tensor& tensor, AtomicFile& file) {
  // In pieces, so that a mapped weight is never resident all at once.
  constexpr size_t kPiece = size_t{8} << 20;
  const Tensor source = TensorStorage::transient(tensor);
  const MappedFile* mapped = TensorStorage::file(source);
  for (std::span<const std::byte> rest = source.bytes(); !rest.empty();) {
    const std::span<const std::byte> piece = rest.first(std::min(kPiece, rest.size()));
    file.write(piece);
    if (mapped) mapped->release(piece);
    rest = rest.subspan(piece.size());
  }
  if (mapped) mapped->require_intact();
}

bool stream_onnx(const Module& module, AtomicFile& file) {
  if (weight_bytes(module) > kProtobufLimit) return false;
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  std::vector<StreamedTensor> streamed;
  Writer(module, {}, &streamed).store_model(proto);
  size_t streamed_bytes = 0;
  for (const StreamedTensor& item : streamed) streamed_bytes += item.header.size() + item.tensor.byte_size();
  if (proto.ByteSizeLong() + streamed_bytes + kSmallTensor > kProtobufLimit) return false;

  const std::string graph = proto.graph().SerializeAsString();
  proto.clear_graph();
  file.write(proto.SerializeAsString());
  file.write(field_header(onnx::ModelProto::kGraphFieldNumber, graph.size() + streamed_bytes));
  file.write(graph);
  for (const StreamedTensor& item : streamed) {
    file.write(item.header);
    write_elements(item.tensor, file);
  }
  return true;
}

std::string encode_onnx(const Module& module, const TensorPlacer& place) {
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  Writer(module, place, nullptr).store_model(proto);
  if (proto.ByteSizeLong() > kProtobufLimit)
    fail("the model is over protobuf's limit of 2 GiB; write it to a file");
  return proto.SerializeAsString();
}

}  // namespace skewline
