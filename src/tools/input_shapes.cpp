#include "tools/input_shapes.h"

#include "base/limits.h"
#include "base/text.h"
#include "ops/infer.h"

namespace skewline {

void fix_input_shapes(Graph& graph, const std::map<std::string, Sizes>& shapes) {
  const std::vector<Port>& ports = graph.input_ports();
  std::map<std::string, int64_t> named;
  for (const auto& [name, sizes] : shapes) {
    const auto port = std::ranges::find(ports, name, &Port::name);
    if (port == ports.end()) {
      std::vector<std::string> names;
      for (const Port& known : ports) names.push_back(known.name);
      fail<OptionError>("the model has no input '{}'; it takes {}{}", name, join(names, in_quotes),
                        suggest(name, names));
    }
    const Type& declared = port->declared;
    bool fits = declared.is_tensor() && sizes.size() <= limits::kRank &&
                (!declared.shape || declared.rank() == std::ssize(sizes)) &&
                std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }) &&
                (!port->fallback || port->fallback.shape() == sizes);
    for (int axis = 0; fits && axis < declared.rank(); ++axis) {
      const Dim& dim = declared.dim(axis);
      if (dim.is_constant()) fits = dim == sizes[axis];
      if (dim.name() && named.try_emplace(*dim.name(), sizes[axis]).first->second != sizes[axis]) {
        fail<OptionError>("the size '{}' cannot be both {} and {}", *dim.name(), named[*dim.name()],
                          sizes[axis]);
      }
    }
    if (!fits)
      fail<OptionError>("input '{}' is {}, which cannot have the shape [{}]", name, declared.to_string(),
                        join(sizes));
  }
  for (size_t index = 0; index < ports.size(); ++index) {
    Type type = ports[index].declared;
    if (const auto given = shapes.find(ports[index].name); given != shapes.end())
      type.shape = shape_from(given->second);
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (const std::string* name = type.dim(axis).name(); name && named.contains(*name))
        (*type.shape)[axis] = named[*name];
    }
    graph.redeclare_input(index, std::move(type));
  }
}

void refuse_broken_branches(const Module& module) {
  module.graph->for_each_node([](Node& node) {
    const Node* holder = node.graph().owner();
    if (!holder || !node.opaque || !node.domain.empty() || !node.subgraphs().empty()) return;
    // Inference left it opaque when it failed, and now says why.
    node.opaque = false;
    try {
      if (find_op(node)) infer_outputs(OpView(node));
    } catch (const Error& error) {
      fail<OptionError>("these input shapes break a branch of {}, so no runtime would load the result: {}",
                        holder->describe(), error.what());
    }
    node.opaque = true;
  });
}

void refine_output_shapes(Graph& graph) {
  for (size_t index = 0; index < graph.outputs().size(); ++index) {
    const Value& value = *graph.outputs()[index];
    Type& declared = graph.output_ports()[index].declared;
    for (int axis = 0; declared.rank() == value.rank() && axis < value.rank(); ++axis) {
      if (value.dim(axis).is_constant()) (*declared.shape)[axis] = value.dim(axis);
    }
  }
}

}  // namespace skewline
