#include "formats/onnx/onnx_annotations.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/onnx/onnx_proto.h"

namespace skewline {
namespace {

using Names = std::unordered_set<std::string>;

constexpr int64_t kFirstIrWithSharding = 11;

/// Protobuf has an `erase_if` only from version 7 on.
template <class Field, class Predicate>
void drop_entries(Field& field, Predicate is_dropped) {
  field.erase(std::remove_if(field.begin(), field.end(), is_dropped), field.end());
}

template <class Proto>
Proto restored(const std::string& bytes) {
  Proto proto;
  restore(bytes, proto);
  return proto;
}

void add_names_read(const onnx::GraphProto& graph, Names& names) {
  for (const onnx::ValueInfoProto& output : graph.output()) names.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    names.insert(node.input().begin(), node.input().end());
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) add_names_read(attribute.g(), names);
      for (const onnx::GraphProto& inner : attribute.graphs()) add_names_read(inner, names);
    }
  }
}

/// A training step is the main graph followed by the algorithm's, which may read any tensor of it.
Names names_for_training(const Module& module) {
  Names names;
  const auto model = restored<onnx::ModelProto>(module.unparsed);
  for (const onnx::TrainingInfoProto& info : model.training_info()) {
    add_names_read(info.algorithm(), names);
    for (const auto& binding : info.initialization_binding()) names.insert(binding.key());
    for (const auto& binding : info.update_binding()) names.insert({binding.key(), binding.value()});
  }
  return names;
}

Names parameters_of(const onnx::GraphProto& annotations) {
  Names names;
  for (const onnx::TensorAnnotation& annotation : annotations.quantization_annotation()) {
    for (const auto& parameter : annotation.quant_parameter_tensor_names()) names.insert(parameter.value());
  }
  return names;
}

}  // namespace

Names annotated_tensors(const Module& module, const Graph& graph) {
  Names names = graph.owner() ? Names() : names_for_training(module);
  const auto annotations = restored<onnx::GraphProto>(graph.unparsed);
  for (const onnx::TensorAnnotation& annotation : annotations.quantization_annotation())
    names.insert(annotation.tensor_name());
  if (module.ir_version >= kFirstIrWithSharding) {
    for (const Node* node : graph.nodes()) {
      const auto rest = restored<onnx::NodeProto>(node->unparsed);
      for (const auto& configuration : rest.device_configurations()) {
        for (const auto& sharding : configuration.sharding_spec()) names.insert(sharding.tensor_name());
      }
    }
  }
  names.erase("");
  return names;
}

bool has_training_info(const Module& module) {
  return restored<onnx::ModelProto>(module.unparsed).training_info_size() > 0;
}

void drop_training_info(Module& module) {
  auto model = restored<onnx::ModelProto>(module.unparsed);
  model.clear_training_info();
  module.unparsed = model.SerializeAsString();
}

void refuse_training_info(const Module& module, std::string_view action) {
  if (has_training_info(module))
    fail<ModelError>(
        "cannot {} a model with training_info, which would no longer be true; clear that field first",
        action);
}

void refuse_annotations(const Module& module, std::string_view action) {
  refuse_training_info(module, action);
  module.graph->for_each_graph([&](const Graph& graph) {
    if (const Names names = annotated_tensors(module, graph); !names.empty())
      fail<ModelError>(
          "cannot {} a model with a quantization_annotation or a sharding, as that of '{}', which "
          "would be lost; clear those fields first",
          action, std::ranges::min(names));
  });
}

void copy_annotations(const Graph& source, Graph& target) {
  auto annotations = restored<onnx::GraphProto>(source.unparsed);
  onnx::GraphProto copy;
  copy.mutable_quantization_annotation()->Swap(annotations.mutable_quantization_annotation());
  copy.mutable_initializer()->Swap(annotations.mutable_initializer());
  // Encoded messages that follow each other are read as one.
  target.unparsed += copy.SerializeAsString();
}

void stash_annotated_constants(Module& module) {
  const Names for_training = names_for_training(module);
  module.graph->for_each_graph([&](Graph& graph) {
    const Names parameters = parameters_of(restored<onnx::GraphProto>(graph.unparsed));
    if (parameters.empty() && for_training.empty()) return;
    onnx::GraphProto stash;
    for (const Graph* scope = &graph; scope; scope = scope->owner() ? &scope->owner()->graph() : nullptr) {
      for (const Value* constant : scope->constants()) {
        const bool only_trains =
            !graph.owner() && !constant->is_used() && for_training.contains(constant->name);
        if (!only_trains && !parameters.contains(constant->name)) continue;
        onnx::TensorProto& copy = *stash.add_initializer();
        copy.set_name(constant->name);
        store(constant->tensor, copy);
      }
    }
    graph.unparsed += stash.SerializeAsString();
  });
}

void settle_annotations(const Module& module, onnx::GraphProto& proto,
                        FunctionRef<bool(const std::string&)> is_defined) {
  if (proto.quantization_annotation().empty() && proto.initializer().empty()) return;
  Names stashed;
  for (const onnx::TensorProto& constant : proto.initializer()) stashed.insert(constant.name());
  const auto exists = [&](const auto& parameter) {
    return stashed.contains(parameter.value()) || is_defined(parameter.value());
  };
  Names seen;
  drop_entries(*proto.mutable_quantization_annotation(), [&](const onnx::TensorAnnotation& annotation) {
    return !is_defined(annotation.tensor_name()) ||
           !std::ranges::all_of(annotation.quant_parameter_tensor_names(), exists) ||
           !seen.insert(annotation.SerializeAsString()).second;
  });
  Names needed = parameters_of(proto);
  needed.merge(names_for_training(module));
  drop_entries(*proto.mutable_initializer(), [&](const onnx::TensorProto& constant) {
    return needed.erase(constant.name()) == 0 || is_defined(constant.name());
  });
}

}  // namespace skewline
