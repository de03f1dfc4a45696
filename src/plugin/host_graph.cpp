#include "plugin/host_graph.h"

#include <unordered_map>

#include "base/fail.h"
#include "ir/dtype.h"

namespace skewline::plugin {
namespace {

using Infos = std::vector<const OrtValueInfo*>;

constexpr const char* kHostsDomain = "skewline.left_to_the_host";

std::string own_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

/// An omitted value has none.
std::string value_name(const Host& host, const OrtValueInfo* info) {
  return info ? host.get<const char*>(&OrtApi::GetValueInfoName, info) : "";
}

std::vector<std::string> value_names(const Host& host, const Infos& infos) {
  std::vector<std::string> names;
  for (const OrtValueInfo* info : infos) names.push_back(value_name(host, info));
  return names;
}

/// Any other type than a tensor's is left unknown.
Type declared_type(const Host& host, const OrtValueInfo* info) {
  const OrtTypeInfo* type = nullptr;
  if (OrtStatus* untyped = host->GetValueInfoTypeInfo(info, &type)) host->ReleaseStatus(untyped);
  if (!type || host.get<ONNXType>(&OrtApi::GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return {};
  const auto* tensor = host.get<const OrtTensorTypeAndShapeInfo*>(&OrtApi::CastTypeInfoToTensorInfo, type);
  const int code = host.get<ONNXTensorElementDataType>(&OrtApi::GetTensorElementType, tensor);
  if (code > static_cast<int>(kLastDType)) return {};
  Type declared{static_cast<DType>(code)};
  if (!host->TensorTypeAndShape_HasShape(tensor)) return declared;
  const auto sizes = host.list<int64_t>(&OrtApi::GetDimensionsCount, &OrtApi::GetDimensions, tensor);
  const auto names =
      host.list<const char*>(&OrtApi::GetDimensionsCount, &OrtApi::GetSymbolicDimensions, tensor);
  Shape& shape = declared.shape.emplace();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const bool is_named = names[axis] && *names[axis];
    shape.push_back(sizes[axis] >= 0 ? Dim(sizes[axis])
                    : is_named       ? Dim::named(names[axis])
                                     : Dim::unknown());
  }
  return declared;
}

template <class Number>
Number attribute_number(const Host& host, const OrtOpAttr* attribute, OrtOpAttrType kind) {
  Number number{};
  host.get<size_t>(&OrtApi::ReadOpAttr, attribute, kind, &number, sizeof number);
  return number;
}

template <class Items>
Items attribute_items(const Host& host, const OrtOpAttr* attribute, OrtOpAttrType kind) {
  // The first call fails, and tells the room that the second needs.
  size_t bytes = 0;
  if (OrtStatus* too_small = host->ReadOpAttr(attribute, kind, nullptr, 0, &bytes))
    host->ReleaseStatus(too_small);
  Items items;
  items.resize(bytes / sizeof(typename Items::value_type));
  if (bytes > 0) host.check(host->ReadOpAttr(attribute, kind, items.data(), bytes, &bytes));
  return items;
}

AttributeValue attribute_value(const Host& host, const OrtOpAttr* attribute, OrtOpAttrType kind) {
  switch (kind) {
    case ORT_OP_ATTR_INT:
      return attribute_number<int64_t>(host, attribute, kind);
    case ORT_OP_ATTR_INTS:
      return attribute_items<Ints>(host, attribute, kind);
    case ORT_OP_ATTR_FLOAT:
      return attribute_number<float>(host, attribute, kind);
    case ORT_OP_ATTR_FLOATS:
      return attribute_items<std::vector<float>>(host, attribute, kind);
    case ORT_OP_ATTR_STRING:
      return attribute_items<std::string>(host, attribute, kind);
    case ORT_OP_ATTR_STRINGS: {
      const auto joined = attribute_items<std::string>(host, attribute, kind);
      std::vector<std::string> strings;
      for (size_t start = 0; start < joined.size(); start += strings.back().size() + 1)
        strings.emplace_back(joined.c_str() + start);
      return strings;
    }
    case ORT_OP_ATTR_TENSOR: {
      const std::shared_ptr<OrtValue> value(
          host.get<OrtValue*>(&OrtApi::OpAttr_GetTensorAttributeAsOrtValue, attribute), host->ReleaseValue);
      return host.view(value.get()).clone();
    }
    default:
      fail("an attribute is of an unknown kind");
  }
}

Opsets opsets_of(const Host& host, const OrtGraph* graph) {
  std::vector<const char*> domains(host.get<size_t>(&OrtApi::Graph_GetNumOperatorSets, graph));
  std::vector<int64_t> versions(domains.size());
  host.check(host->Graph_GetOperatorSets(graph, domains.data(), versions.data(), domains.size()));
  Opsets opsets;
  for (size_t index = 0; index < domains.size(); ++index)
    opsets[own_domain(domains[index])] = static_cast<int>(versions[index]);
  return opsets;
}

class GraphReader {
 public:
  GraphReader(const Host& host, Module& module) : host_(host), opsets_(module.opsets), main_(*module.graph) {}

  void read(const OrtGraph* source, Graph& graph) {
    scopes_.emplace_back();
    for (const OrtValueInfo* info :
         infos(&OrtApi::Graph_GetNumInitializers, &OrtApi::Graph_GetInitializers, source)) {
      if (is_constant(info)) define(add_constant(info, graph));
    }
    // The host passes the default of an input that a request leaves out.
    for (const OrtValueInfo* info : infos(&OrtApi::Graph_GetNumInputs, &OrtApi::Graph_GetInputs, source)) {
      if (!is_constant(info)) define(graph.add_input({value_name(host_, info), declared_type(host_, info)}));
    }
    for (int32_t place = 0; const OrtNode* node : nodes_of(host_, source))
      add_node(node, graph).origins = {place++};
    for (const OrtValueInfo* info : infos(&OrtApi::Graph_GetNumOutputs, &OrtApi::Graph_GetOutputs, source)) {
      graph.add_output({value_name(host_, info), {declared_type(host_, info).dtype}}, find(info));
    }
    scopes_.pop_back();
  }

 private:
  Infos infos(auto count, auto copy, const auto* owner) const {
    return host_.list<const OrtValueInfo*>(count, copy, owner);
  }

  bool is_constant(const OrtValueInfo* info) const {
    return host_.get<bool>(&OrtApi::ValueInfo_IsConstantInitializer, info);
  }

  void define(Value* value) { scopes_.back()[value->name] = value; }

  Value* add_constant(const OrtValueInfo* info, Graph& graph) const {
    const auto* value = host_.get<const OrtValue*>(&OrtApi::ValueInfo_GetInitializerValue, info);
    return graph.add_constant(host_.view(value).clone(), value_name(host_, info));
  }

  Value* find(const OrtValueInfo* info) {
    if (!info) return nullptr;
    const std::string name = value_name(host_, info);
    for (size_t depth = scopes_.size(); depth-- > 0;) {
      if (const auto found = scopes_[depth].find(name); found != scopes_[depth].end()) return found->second;
    }
    // The graph is a body, and this is what it reads from around it.
    if (!host_.get<bool>(&OrtApi::ValueInfo_IsFromOuterScope, info)) fail("nothing produces '{}'", name);
    return scopes_.front()[name] = is_constant(info) ? add_constant(info, main_)
                                                     : main_.add_input({name, declared_type(host_, info)});
  }

  Operator operator_of(const OrtNode* node) const {
    Operator op{host_.get<const char*>(&OrtApi::Node_GetOperatorType, node),
                own_domain(host_.get<const char*>(&OrtApi::Node_GetDomain, node))};
    const auto* provider = host_.get<const char*>(&OrtApi::Node_GetEpName, node);
    if ((provider && *provider) || !opsets_.contains(op.domain)) return {op.type, kHostsDomain};
    op.version = opsets_.at(op.domain);
    try {
      for (const OrtOpAttr* attribute :
           host_.list<const OrtOpAttr*>(&OrtApi::Node_GetNumAttributes, &OrtApi::Node_GetAttributes, node)) {
        const auto kind = host_.get<OrtOpAttrType>(&OrtApi::OpAttr_GetType, attribute);
        if (kind == ORT_OP_ATTR_GRAPH) continue;
        op.attributes.add({host_.get<const char*>(&OrtApi::OpAttr_GetName, attribute),
                           attribute_value(host_, attribute, kind)});
      }
    } catch (const Error&) {
      return {op.type, kHostsDomain};
    }
    return op;
  }

  Node& add_node(const OrtNode* source, Graph& graph) {
    std::vector<Value*> inputs;
    for (const OrtValueInfo* info : infos(&OrtApi::Node_GetNumInputs, &OrtApi::Node_GetInputs, source))
      inputs.push_back(find(info));
    const Infos outputs = infos(&OrtApi::Node_GetNumOutputs, &OrtApi::Node_GetOutputs, source);
    Node& node = graph.add_node(operator_of(source), inputs, outputs.size());
    node.name = host_.get<const char*>(&OrtApi::Node_GetName, source);
    read_subgraphs(source, node);
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (!outputs[index]) continue;
      Value* value = node.output(index);
      value->name = value_name(host_, outputs[index]);
      value->declared = std::make_shared<Type>(Type{declared_type(host_, outputs[index]).dtype});
      define(value);
    }
    return node;
  }

  void read_subgraphs(const OrtNode* source, Node& node) {
    std::vector<const OrtGraph*> graphs(host_.get<size_t>(&OrtApi::Node_GetNumSubgraphs, source));
    if (graphs.empty()) return;
    std::vector<const char*> names(graphs.size());
    host_.check(host_->Node_GetSubgraphs(source, graphs.data(), graphs.size(), names.data()));
    for (size_t index = 0; index < graphs.size(); ++index)
      read(graphs[index], node.add_subgraph(names[index]));
  }

  const Host& host_;
  const Opsets& opsets_;
  Graph& main_;
  std::vector<std::unordered_map<std::string, Value*>> scopes_;
};

}  // namespace

std::vector<const OrtNode*> nodes_of(const Host& host, const OrtGraph* graph) {
  return host.list<const OrtNode*>(&OrtApi::Graph_GetNumNodes, &OrtApi::Graph_GetNodes, graph);
}

std::vector<std::string> input_names(const Host& host, const OrtNode* node) {
  return value_names(
      host, host.list<const OrtValueInfo*>(&OrtApi::Node_GetNumInputs, &OrtApi::Node_GetInputs, node));
}

std::vector<std::string> output_names(const Host& host, const OrtNode* node) {
  return value_names(
      host, host.list<const OrtValueInfo*>(&OrtApi::Node_GetNumOutputs, &OrtApi::Node_GetOutputs, node));
}

Module read_graph(const Host& host, const OrtGraph* graph) {
  Module module{.opsets = opsets_of(host, graph),
                .ir_version = host.get<int64_t>(&OrtApi::Graph_GetOnnxIRVersion, graph)};
  GraphReader(host, module).read(graph, *module.graph);
  return module;
}

}  // namespace skewline::plugin
