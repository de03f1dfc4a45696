#include "compiler/signature.h"

#include "base/text.h"
#include "formats/onnx/onnx.h"

namespace skewline {
namespace {

ValueInfo info_of(const Port& port, const Type& type) {
  ValueInfo info{port.name, onnx_type_name(type), type.dtype, {}, static_cast<bool>(port.fallback)};
  if (!type.shape) return info;
  info.shape.emplace();
  for (const Dim& dim : *type.shape) {
    if (dim.is_constant())
      info.shape->emplace_back(dim.value());
    else if (dim.name())
      info.shape->emplace_back(*dim.name());
    else
      info.shape->emplace_back();
  }
  return info;
}

}  // namespace

std::string describe(const Datum& datum) {
  switch (datum.kind()) {
    case Datum::Kind::Tensor:
      return Type{datum.tensor().dtype(), shape_from(datum.tensor().shape())}.to_string();
    case Datum::Kind::Sequence:
      return "a sequence";
    case Datum::Kind::Map:
      return "a map";
    default:
      return "nothing";
  }
}

bool fits(const Datum& datum, const Type& type) {
  if (!type.is_tensor()) return true;
  if (datum.kind() != Datum::Kind::Tensor || datum.tensor().dtype() != type.dtype) return false;
  return !type.shape ||
         std::ranges::equal(*type.shape, datum.tensor().shape(),
                            [](const Dim& dim, int64_t size) { return !dim.is_constant() || dim == size; });
}

NamedSizes forced_sizes(const Graph& graph) {
  NamedSizes sizes;
  for (size_t index = 0; const Value* output : graph.outputs()) {
    const Type& declared = graph.output_ports()[index++].declared;
    for (int axis = 0; axis < declared.rank() && declared.rank() == output->rank(); ++axis) {
      if (const std::string* name = declared.dim(axis).name(); name && output->dim(axis).is_constant())
        sizes.emplace(*name, output->dim(axis).value());
    }
  }
  return sizes;
}

Signature::Signature(const Graph& graph) : ports_(graph.input_ports()) {
  for (Port& port : ports_) {
    inputs_.push_back(info_of(port, port.declared));
    for (int axis = 0; axis < port.declared.rank(); ++axis) {
      if (port.declared.dim(axis).is_unknown())
        (*port.declared.shape)[axis] = Dim::named(text("{}[{}]", port.name, axis));
    }
  }
  for (size_t index = 0; index < graph.outputs().size(); ++index) {
    const Port& port = graph.output_ports()[index];
    outputs_.push_back(info_of(port, port.declared.is_known() ? port.declared : *graph.outputs()[index]));
  }
}

void Signature::refuse_name(const std::string& name) const {
  std::vector<std::string> names;
  for (const Port& port : ports_) {
    if (!port.fallback) names.push_back(port.name);
  }
  fail<InputError>("the model has no input '{}'; it takes {}{}", name,
                   names.empty() ? "none" : join(names, in_quotes), suggest(name, names));
}

std::vector<Datum> Signature::bind(const Feed& feed) const {
  const auto known =
      std::ranges::count_if(ports_, [&](const Port& port) { return feed.contains(port.name); });
  for (auto entry = feed.begin(); known != std::ssize(feed) && entry != feed.end(); ++entry) {
    if (std::ranges::count(ports_, entry->first, &Port::name) == 0) refuse_name(entry->first);
  }
  std::vector<Datum> bound;
  bound.reserve(ports_.size());
  for (size_t index = 0; index < ports_.size(); ++index) {
    const Port& port = ports_[index];
    const auto expected = [&] {
      return port.declared.is_tensor() ? port.declared.to_string() : inputs_[index].type;
    };
    if (const auto given = feed.find(port.name); given != feed.end()) {
      bound.push_back(given->second);
    } else if (carried_.contains(index)) {
      bound.emplace_back();
      continue;
    } else if (port.fallback || inputs_[index].type.starts_with("optional")) {
      bound.push_back(port.fallback ? Datum(port.fallback) : Datum());
    } else {
      const auto name_of_entry = [](const auto& entry) { return in_quotes(entry.first); };
      fail<InputError>("input '{}' is missing: expected {}, but got {}", port.name, expected(),
                       feed.empty() ? "no input" : "only " + join(feed, name_of_entry));
    }
    if (!fits(bound.back(), port.declared))
      fail<InputError>("input '{}': expected {}, but got {}", port.name, expected(), describe(bound.back()));
  }
  sizes_of(bound);
  return bound;
}

// Rewrites rely on sizes of one name being equal, so a request in which they are not is refused.
NamedSizes Signature::sizes_of(const std::vector<Datum>& inputs) const {
  NamedSizes sizes;
  for (size_t index = 0; index < ports_.size(); ++index) {
    const Type& type = ports_[index].declared;
    for (int axis = 0; axis < type.rank() && type.is_tensor() && inputs[index].kind() == Datum::Kind::Tensor;
         ++axis) {
      const std::string* name = type.dim(axis).name();
      const int64_t size = inputs[index].tensor().shape()[axis];
      if (!name || sizes.try_emplace(*name, size).first->second == size) continue;
      const auto first = std::ranges::find_if(ports_, [&](const Port& port) {
        return port.declared.shape && std::ranges::count(*port.declared.shape, type.dim(axis)) > 0;
      });
      fail<InputError>("input '{}': expected {} with {} = {}, as in '{}', but got {}", ports_[index].name,
                       type.to_string(), *name, sizes[*name], first->name, describe(inputs[index]));
    }
  }
  return sizes;
}

NamedSizes Signature::typical_sizes(const NamedSizes& hints, int64_t leading, int64_t other) const {
  NamedSizes sizes;
  std::vector<std::string> names;
  for (const Port& port : ports_) {
    for (int axis = 0; axis < port.declared.rank(); ++axis) {
      const std::string* name = port.declared.dim(axis).name();
      if (name && sizes.try_emplace(*name, axis == 0 ? leading : other).second) names.push_back(*name);
    }
  }
  for (const auto& [name, size] : hints) {
    if (!sizes.contains(name)) {
      fail<OptionError>("the hint '{}' names no size of an input; they have {}{}", name,
                        names.empty() ? "none" : join(names, in_quotes), suggest(name, names));
    }
    if (size < 0) fail<OptionError>("the hint for '{}' is negative", name);
    sizes[name] = size;
  }
  return sizes;
}

}  // namespace skewline
