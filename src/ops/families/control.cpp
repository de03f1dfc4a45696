#include "base/fail.h"
#include "ops/op_info.h"

namespace skewline {
namespace {

Graph& inferred_subgraph(const Node& node, const char* name) {
  Graph* graph = node.subgraph(name);
  if (!graph) fail("it has no {}", name);
  return *graph;
}

void branch(const OpView& op, std::span<Facts> out) {
  const Graph& first = inferred_subgraph(op.node, "then_branch");
  const Graph& second = inferred_subgraph(op.node, "else_branch");
  if (first.outputs().size() != out.size() || second.outputs().size() != out.size())
    fail("its branches differ from it in their number of outputs");
  if (!first.input_ports().empty() || !second.input_ports().empty()) fail("a branch cannot have inputs");
  for (size_t index = 0; index < out.size(); ++index) {
    const Type& a = *first.outputs()[index];
    const Type& b = *second.outputs()[index];
    out[index].dtype = a.is_tensor() ? a.dtype : b.dtype;
    if (a.container == b.container) out[index].container = a.container;
    if (!a.shape || a.rank() != b.rank()) continue;
    out[index].shape = a.shape;
    for (int axis = 0; axis < a.rank(); ++axis) {
      if (a.dim(axis) != b.dim(axis)) (*out[index].shape)[axis] = Dim::unknown();
    }
  }
}

// Only constant sizes leave a loop: a symbol from inside it means something new on each trip.
void loop(const OpView& op, std::span<Facts> out) {
  const Graph& body = inferred_subgraph(op.node, "body");
  const size_t carried = std::max<size_t>(op.input_count(), 2) - 2;
  if (body.outputs().size() != out.size() + 1 || body.input_ports().size() != carried + 2 ||
      out.size() < carried) {
    fail("its body differs from it in its number of inputs or outputs");
  }
  for (size_t index = 0; index < out.size(); ++index) {
    const Type& last = *body.outputs()[index + 1];
    out[index].dtype = last.dtype;
    if (index >= carried || !op.has(index + 2)) continue;
    const Type& initial = op[index + 2];
    if (initial.is_tensor()) out[index].dtype = initial.dtype;
    if (last.sizes() && last.has_shape_of(initial)) out[index].shape = last.shape;
  }
}

void scan(const OpView& op, std::span<Facts> out) {
  const Graph& body = inferred_subgraph(op.node, "body");
  if (body.outputs().size() != out.size()) fail("its body differs from it in its number of outputs");
  for (size_t index = 0; index < out.size(); ++index) out[index].dtype = body.outputs()[index]->dtype;
}

}  // namespace

std::vector<OpInfo> control_ops() { return {{"If", branch}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace skewline
