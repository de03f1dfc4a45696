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

/// A symbol from inside a body means something new on each trip. So only constant sizes leave it, and those
/// that a trip gives back as it got them.
void carry(const Type& initial, const Type& taken, const Type& given, Facts& result) {
  result.dtype = initial.is_tensor() ? initial.dtype : given.dtype;
  if (!initial.shape || initial.rank() != given.rank()) return;
  result.shape = initial.shape;
  for (int axis = 0; axis < initial.rank(); ++axis) {
    const Dim& dim = initial.dim(axis);
    const bool is_kept = dim.is_constant() || (taken.rank() == initial.rank() && taken.dim(axis) == dim);
    if (!is_kept || given.dim(axis) != dim) (*result.shape)[axis] = Dim::unknown();
  }
}

/// With no trip, only the declared rank tells that of the rows.
void stack(const Graph& body, size_t output, Facts& result) {
  const Type& row = *body.outputs()[output];
  result.dtype = row.dtype;
  if (row.shape && row.rank() == body.output_ports()[output].declared.rank())
    result.shape = Shape(row.rank() + 1, Dim::unknown());
}

void loop(const OpView& op, std::span<Facts> out) {
  const Graph& body = inferred_subgraph(op.node, "body");
  const size_t carried = std::max<size_t>(op.input_count(), 2) - 2;
  if (body.outputs().size() != out.size() + 1 || body.input_ports().size() != carried + 2 ||
      out.size() < carried) {
    fail("its body differs from it in its number of inputs or outputs");
  }
  const std::vector<Value*> parameters = body.inputs();
  for (size_t index = 0; index < out.size(); ++index) {
    if (index >= carried)
      stack(body, index + 1, out[index]);
    else
      carry(op.has(index + 2) ? op[index + 2] : Facts(), *parameters[index + 2], *body.outputs()[index + 1],
            out[index]);
  }
}

void scan(const OpView& op, std::span<Facts> out) {
  constexpr int kWithoutBatchSince = 9;
  const Graph& body = inferred_subgraph(op.node, "body");
  if (body.outputs().size() != out.size()) fail("its body differs from it in its number of outputs");
  const std::vector<Value*> parameters = body.inputs();
  const int64_t scanned = op.node.attributes.integer("num_scan_inputs", 0);
  const bool is_plain =
      op.node.version >= kWithoutBatchSince && parameters.size() == op.input_count() && scanned > 0;
  for (size_t index = 0; index < out.size(); ++index) {
    if (!is_plain)
      out[index].dtype = body.outputs()[index]->dtype;
    else if (std::cmp_less(index, std::ssize(parameters) - scanned))
      carry(op[index], *parameters[index], *body.outputs()[index], out[index]);
    else
      stack(body, index, out[index]);
  }
}

}  // namespace

std::vector<OpInfo> control_ops() { return {{"If", branch}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace skewline
