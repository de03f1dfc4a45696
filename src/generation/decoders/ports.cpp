#include "generation/decoders/ports.h"

#include "base/fail.h"
#include "compiler/compile.h"
#include "ir/dtype.h"
#include "ops/caches.h"
#include "ops/calls.h"

namespace skewline::generation {
namespace {

/// Exporters give one name to sizes that differ, such as those of an empty past and of the encoder's result.
/// Gives nothing for a type that does not suit the role.
std::optional<Type> type_for(Role role, Type type, const ModelFolder& folder) {
  const auto named = [&](int rank, int axis, const char* size) -> std::optional<Type> {
    if (type.rank() != rank) return std::nullopt;
    Shape& shape = *type.shape;
    if (axis > 0) shape[0] = 1;
    if (!shape[axis].is_constant()) shape[axis] = Dim::named(size);
    if (rank == 4 && !shape[3].is_constant() && folder.head_width > 0) shape[3] = folder.head_width;
    const auto open = std::ranges::count(shape, false, &Dim::is_constant);
    return open <= 1 && (rank < 4 || !shape[axis].is_constant()) ? std::optional(type) : std::nullopt;
  };
  const bool holds_integers = is_integer(type.dtype) || type.dtype == DType::Bool;
  if (holds_integers == (role == Role::Past || role == Role::EncodedPast || role == Role::Encoded))
    return std::nullopt;
  switch (role) {
    case Role::Ids:
      return named(2, 1, kTokensSize);
    case Role::Mask:
      return named(2, 1, "length");
    case Role::Positions:
      return type.rank() == 1 ? named(1, 0, kTokensSize) : named(2, 1, kTokensSize);
    case Role::Past:
      return named(4, 2, "past");
    case Role::EncodedPast:
      return named(4, 2, "encoded_past");
    case Role::Encoded:
      return named(3, 1, "encoded");
    case Role::EncodedMask:
      return named(2, 1, "encoded");
    case Role::HasPast:
      return type.sizes() == Sizes{1} ? std::optional(type) : std::nullopt;
    case Role::Unknown:
      break;
  }
  return std::nullopt;
}

void declare_inputs(Graph& graph, const ModelFolder& folder) {
  for (size_t index = 0; index < graph.input_ports().size(); ++index) {
    const Port& port = graph.input_ports()[index];
    const Role role = role_of(port.name);
    if (role == Role::Unknown && port.fallback) continue;
    const std::optional<Type> type = type_for(role, port.declared, folder);
    if (!type) {
      fail<ModelError>(
          "the architecture '{}' is not supported: nothing is known to feed its input '{}' of {}",
          folder.architecture, port.name, port.declared.to_string());
    }
    if (folder.encoder.empty() &&
        (role == Role::Encoded || role == Role::EncodedPast || role == Role::EncodedMask))
      fail<ModelError>("it reads '{}', but there is no encoder_model.onnx beside it", port.name);
    graph.redeclare_input(index, *type);
  }
  if (std::ranges::count(graph.input_ports(), kIdsPort, &Port::name) == 0)
    fail<ModelError>("it has no input '{}', so it is no language model", kIdsPort);
}

void keep_wanted_outputs(Graph& graph) {
  const std::vector<Port> ports = graph.output_ports();
  const std::vector<Value*> values = graph.outputs();
  const auto logits = std::ranges::find(ports, kLogitsPort, &Port::name);
  if (logits == ports.end())
    fail<ModelError>("it has no output '{}', so it is no language model", kLogitsPort);
  graph.clear_outputs();
  const auto keep = [&](size_t index) {
    graph.add_output({ports[index].name, {ports[index].declared.dtype}}, values[index]);
  };
  keep(logits - ports.begin());
  for (size_t index = 0; index < ports.size(); ++index) {
    if (ports[index].name.starts_with(kPresentPrefix)) keep(index);
  }
}

}  // namespace

Role role_of(std::string_view input) {
  if (input == kIdsPort) return Role::Ids;
  if (input == kMaskPort) return Role::Mask;
  if (input == kPositionsPort || input == "cache_position") return Role::Positions;
  if (input.starts_with(kPastPrefix)) return is_encoder_cache(input) ? Role::EncodedPast : Role::Past;
  if (input == "encoder_hidden_states") return Role::Encoded;
  if (input == "encoder_attention_mask") return Role::EncodedMask;
  return input == "use_cache_branch" ? Role::HasPast : Role::Unknown;
}

Module load_decoder(const std::filesystem::path& file, const ModelFolder& folder) {
  return load(file, [&](Module& module) {
    declare_inputs(*module.graph, folder);
    keep_wanted_outputs(*module.graph);
    inline_functions(module);
  });
}

}  // namespace skewline::generation
