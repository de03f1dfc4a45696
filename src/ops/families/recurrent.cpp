#include "base/fail.h"
#include "ops/families/families.h"

namespace skewline {
namespace {

int64_t directions_of(const Node& node) {
  const std::string direction = node.attributes.string("direction", "forward");
  if (direction != "forward" && direction != "reverse" && direction != "bidirectional")
    fail("its direction cannot be '{}'", direction);
  return direction == "bidirectional" ? 2 : 1;
}

// The kernel checks the shapes of the other inputs.
void recurrent(const OpView& op, std::span<Facts> out) {
  for (const size_t slot : {0, 1, 2}) {
    if (op[slot].shape && op[slot].rank() != 3)
      fail("its input {} is {}, but needs three axes", slot, op[slot].to_string());
  }
  const auto size = [&](size_t slot, int axis) {
    return op[slot].shape ? op[slot].dim(axis) : Dim::unknown();
  };
  const bool is_batch_first = op.node.attributes.integer("layout", 0) != 0;
  const Dim steps = size(0, is_batch_first ? 1 : 0);
  const Dim batch = size(0, is_batch_first ? 0 : 1);
  const Dim directions = directions_of(op.node);
  const auto* given = op.node.attributes.find<int64_t>("hidden_size");
  const Dim hidden = given ? *given : size(2, 2);
  for (Facts& state : out)
    state = {
        {op[0].dtype, is_batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden}}};
  if (!out.empty()) out[0].shape->insert(out[0].shape->begin() + (is_batch_first ? 1 : 0), steps);
}

/// Each step of each sequence meets each weight once.
Dim recurrent_flops(const OpView& op, const Facts&) {
  if (!op[0].shape || !op[1].shape || !op[2].shape) return Dim::unknown();
  return op[0].dim(0) * op[0].dim(1) * (product(*op[1].shape) + product(*op[2].shape)) * 2;
}

}  // namespace

std::vector<OpInfo> recurrent_ops() {
  std::vector<OpInfo> ops;
  for (const std::string_view type : {"LSTM", "GRU", "RNN"})
    ops.push_back({.type = type, .infer = recurrent, .flops = recurrent_flops});
  return ops;
}

}  // namespace skewline
