#include "ops/shapes/loop_body.h"

#include <algorithm>

namespace skewline {
namespace {

/// Each enclosing loop multiplies the guesses, and each guess takes a pass.
constexpr int kMostLoopsAround = 2;
constexpr int kMostGuesses = 6;

/// Inference keeps what it has found once, so a wrong guess must be undone.
class Snapshot {
 public:
  explicit Snapshot(Graph& body) {
    body.for_each_graph([&](const Graph& graph) {
      for (Value* input : graph.inputs()) facts_.emplace_back(input, *input);
      for (Node* node : graph.nodes()) {
        for (Value* output : node->outputs()) facts_.emplace_back(output, *output);
      }
    });
  }

  void restore() const {
    for (const auto& [value, facts] : facts_) value->set_facts(facts);
  }

 private:
  std::vector<std::pair<Value*, Facts>> facts_;
};

int loops_around(const Node& node) {
  int count = 0;
  for (const Node* owner = node.graph().owner(); owner; owner = owner->graph().owner())
    count += owner->type == "If" ? 0 : 1;
  return count;
}

/// Where a body's carried values are among its inputs, which are also the node's, and among its outputs.
struct Carried {
  size_t first_input = 0;
  size_t first_output = 0;
  size_t count = 0;
};

/// Nothing if the body does not fit the node.
std::optional<Carried> carried_by(const Node& loop, const Graph& body) {
  constexpr int kScanWithoutBatchSince = 9;
  const auto inputs = std::ssize(loop.inputs());
  const bool is_scan = loop.type == "Scan";
  const int64_t others = is_scan ? loop.attributes.integer("num_scan_inputs", 0) : 2;
  if (others < 1 || others > inputs || std::ssize(body.input_ports()) != inputs ||
      (is_scan && loop.version < kScanWithoutBatchSince))
    return std::nullopt;
  const Carried carried{is_scan ? 0U : 2U, is_scan ? 0U : 1U, static_cast<size_t>(inputs - others)};
  return carried.first_output + carried.count <= body.outputs().size() ? std::optional(carried)
                                                                       : std::nullopt;
}

/// The types of the body's inputs on the first trip.
std::vector<Type> first_types(const Node& loop, const Graph& body, const Carried& carried) {
  std::vector<Type> types;
  for (const Value* input : loop.inputs()) types.push_back(input ? static_cast<const Type&>(*input) : Type());
  if (loop.type == "Loop") {
    types[0] = {DType::Int64, body.input_ports()[0].declared.rank() == 1 ? Shape{1} : Shape()};
    types[1] = {DType::Bool};
    return types;
  }
  const Ints axes = loop.attributes.integers("scan_input_axes");
  for (size_t index = 0; Type& scanned : std::span(types).subspan(carried.count)) {
    const int64_t axis = index < axes.size() ? axes[index] : 0;
    ++index;
    if (scanned.shape && axis >= -scanned.rank() && axis < scanned.rank())
      scanned.shape->erase(scanned.shape->begin() + (axis < 0 ? axis + scanned.rank() : axis));
    else
      scanned.shape.reset();
  }
  return types;
}

/// Drops what `guess` says and `result` does not bear out. Returns whether there was anything.
bool weaken(Type& guess, const Type& result) {
  if (!guess.shape) return false;
  if (guess.rank() != result.rank()) {
    guess.shape.reset();
    return true;
  }
  bool was_wrong = false;
  for (int axis = 0; axis < guess.rank(); ++axis) {
    Dim& dim = (*guess.shape)[axis];
    if (dim.is_unknown() || dim == result.dim(axis)) continue;
    dim = Dim::unknown();
    was_wrong = true;
  }
  return was_wrong;
}

/// A size that is open gets a symbol, which stands for it during one trip.
void assume(Value& input, const Type& type) {
  if (!input.is_known()) input.dtype = type.dtype;
  if (!input.is_tensor() || !type.shape) return;
  input.shape = type.shape;
  std::ranges::for_each(*input.shape, [](Dim& dim) { dim = dim.is_unknown() ? Dim::anonymous() : dim; });
}

}  // namespace

void infer_loop_body(const Node& loop, FunctionRef<void(Graph&)> infer) {
  Graph& body = *loop.subgraphs().front().graph;
  // Declared shapes of carried values often hold only for the first trip.
  for (Value* input : body.inputs()) input->shape.reset();
  const std::optional<Carried> carried = carried_by(loop, body);
  if (!carried || loops_around(loop) > kMostLoopsAround) return infer(body);

  const Snapshot before(body);
  std::vector<Type> types = first_types(loop, body, *carried);
  for (int guess = 1;; ++guess) {
    for (size_t index = 0; Value* input : body.inputs()) assume(*input, types[index++]);
    infer(body);
    bool was_wrong = false;
    for (size_t index = 0; index < carried->count; ++index) {
      if (weaken(types[carried->first_input + index], *body.outputs()[carried->first_output + index]))
        was_wrong = true;
    }
    if (!was_wrong) return;
    before.restore();
    if (guess < kMostGuesses) continue;
    for (Type& type : std::span(types).subspan(carried->first_input, carried->count)) type.shape.reset();
  }
}

}  // namespace skewline
