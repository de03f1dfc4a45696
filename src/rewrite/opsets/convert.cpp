#include "rewrite/opsets/convert.h"

#include <map>

#include "base/fail.h"
#include "ir/elements.h"
#include "ops/infer.h"
#include "ops/schema.h"
#include "rewrite/opsets/revision.h"

namespace skewline {
namespace {

/// The first IR version that has this opset.
int64_t ir_version_for(int opset) {
  constexpr std::array kFirstOpsets{9, 10, 11, 12, 15, 19, 21, 23, 24, 25};  // of IR versions 4, 5, ...
  return 3 + (std::ranges::upper_bound(kFirstOpsets, opset) - kFirstOpsets.begin());
}

using RevisionTable = std::multimap<std::pair<int, std::string_view>, Revision>;

const RevisionTable& revisions() {
  static const RevisionTable kTable = [] {
    RevisionTable table;
    for (const auto family : {legacy_revisions, operand_revisions, meaning_revisions}) {
      for (const Revision& revision : family()) {
        for (const std::string_view type : revision.types)
          table.emplace(std::pair(revision.opset, type), revision);
      }
    }
    return table;
  }();
  return kTable;
}

/// An attribute that only one side of a step has can go where it says what its absence would.
void drop_defaults_unknown_to(int opset, Draft& draft) {
  const Operator own{.type = draft.type, .version = draft.version};
  const Operator other{.type = draft.type, .version = opset};
  for (const Attribute& attribute : Attributes(draft.attributes)) {
    const std::optional<AttributeValue> usual = attribute_or_default(own, attribute.name);
    if (usual && Attributes{{attribute.name, *usual}} == Attributes{attribute} &&
        !attribute_or_default(other, attribute.name))
      draft.attributes.erase(attribute.name);
  }
}

void take_step(Draft& draft, int next) {
  const int later = std::max(draft.version, next);
  if (later > kNewestReviewedOpset &&
      defined_since({.type = draft.type, .version = later}).value_or(later) == later)
    fail("what opset {} changed in it is not known here", later);
  const std::string type = draft.type;
  const auto [first, end] = revisions().equal_range({later, type});
  for (auto entry = first; entry != end; ++entry) {
    if (const Revision::Adapt& adapt = next == later ? entry->second.up : entry->second.down) adapt(draft);
  }
  drop_defaults_unknown_to(next, draft);
  draft.version = next;
}

/// A node cannot lose inputs or outputs, so one that has others now is made anew.
Node& realize(const Draft& draft, Node& node, Builder& builder) {
  if (draft.inputs == node.inputs() && draft.output_count == node.output_count() && !draft.finish) {
    static_cast<Operator&>(node) = draft;
    update_facts(node);
    return node;
  }
  Node& fresh = builder.node(draft, draft.inputs, draft.output_count);
  fresh.name = node.name;
  fresh.origins = node.origins;
  fresh.unparsed = node.unparsed;
  for (size_t index = 0; index < fresh.output_count(); ++index) {
    Value& old = *node.output(index);
    Value* result = index == 0 && draft.finish ? draft.finish(fresh.output()) : fresh.output(index);
    result->name = old.name;
    result->declared = old.declared;
    result->unparsed = old.unparsed;
    if (old.shape) result->set_facts(old);
    old.replace_uses_with(result);
  }
  node.graph().erase(node);
  return fresh;
}

void convert(Node& node, int opset) {
  const RewriteOptions options{.opset = opset};
  SweepMemory memory;
  Builder builder(node, options, memory);
  Draft draft(node, builder);
  if (!defined_since(node) && !is_deprecated(node)) fail("ONNX does not define it");
  // Loading has not checked a node whose opset is too old to be understood.
  if (node.opaque && !is_deprecated(node)) check_signature(node);
  while (draft.version != opset) take_step(draft, draft.version + (draft.version < opset ? 1 : -1));
  // A deprecated operator that no step has touched means what it did.
  const bool stays_deprecated = is_deprecated(node) && is_deprecated(draft);
  if (!defined_since(draft) && !stays_deprecated) fail("that opset has no such operator");
  draft.opaque = stays_deprecated;
  check_conformance(realize(draft, node, builder));
  for (const Node* added : builder.new_nodes()) {
    if (!defined_since(*added)) fail("it would need {}, which that opset lacks", added->type);
    check_conformance(*added);
  }
}

void convert(Graph& graph, int opset) {
  for (Node* node : graph.nodes()) {
    for (const Subgraph& inner : node->subgraphs()) convert(*inner.graph, opset);
    if (!node->domain.empty() || node->version == opset) continue;
    const std::string label = text("{} from opset {} to {}", node->describe(), node->version, opset);
    try {
      convert(*node, opset);
    } catch (const Error& error) {
      fail<ModelError>("cannot convert {}: {}", label, error.what());
    }
  }
  graph.sort();
  graph.drop_unused_constants();
}

}  // namespace

Draft::Draft(const Node& node, Builder& adder)
    : Operator(node), source(node), builder(adder), inputs(node.inputs()), output_count(node.output_count()) {
  // An older operator may have no place for what is omitted at the end.
  if (!node.subgraphs().empty()) return;
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  const auto is_omitted = [](const Value* output) { return output->name.empty() && !output->is_used(); };
  const bool counts_outputs = node.type == "Split";
  while (output_count > 1 && !counts_outputs && is_omitted(node.output(output_count - 1))) --output_count;
}

void Draft::set_input(size_t slot, Value* value) {
  inputs.resize(std::max(inputs.size(), slot + 1));
  inputs[slot] = value;
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
}

int64_t Draft::rank() const {
  if (!input(0) || !input(0)->shape) fail("the rank of its data is not known");
  return input(0)->rank();
}

Ints Draft::take_integers(size_t slot, std::string_view what) {
  const auto elements = input(slot) ? input(slot)->integers() : std::nullopt;
  if (!elements) fail("its {} would have to be constant", what);
  set_input(slot, nullptr);
  return *elements;
}

float Draft::take_float(size_t slot, std::string_view what) {
  const auto number = input(slot) ? single_number(input(slot)->tensor) : std::nullopt;
  if (!number || static_cast<float>(*number) != *number)
    fail("its {} would have to be a constant that float32 holds", what);
  set_input(slot, nullptr);
  return static_cast<float>(*number);
}

void convert_opset(Module& module, int opset) {
  convert(*module.graph, opset);
  module.opsets[""] = opset;
  module.ir_version = std::max(module.ir_version, ir_version_for(opset));
}

}  // namespace skewline
