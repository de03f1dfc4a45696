// Opsets before 7, which are only ever left.
#include "base/fail.h"
#include "ops/axes.h"
#include "rewrite/opsets/revision.h"

namespace skewline {
namespace {

/// The second operand used to line up with the first from `axis` on, and now does so from the end.
void align_operand(Draft& node) {
  const bool broadcasts = node.attributes.integer("broadcast", 0) != 0;
  if (broadcasts && node.attributes.find("axis")) {
    Value* operand = node.input(1);
    if (!operand || !operand->shape) fail("the rank of its second operand is not known");
    const int64_t rank = node.rank() - resolve_axis(node.attributes.integer("axis", 0), node.rank());
    if (rank > operand->rank())
      node.set_input(1, node.builder.unsqueeze(operand, axes_between(operand->rank(), rank)));
  }
  node.attributes.erase("broadcast");
  node.attributes.erase("axis");
}

/// A list of slopes used to be one for each channel.
void align_slope(Draft& node) {
  Value* slope = node.input(1);
  if (!slope || !slope->shape) fail("the rank of its slope is not known");
  if (slope->rank() == 1 && node.rank() > 2)
    node.set_input(1, node.builder.unsqueeze(slope, axes_between(1, node.rank() - 1)));
}

void require_test_mode(Draft& node) {
  if (node.attributes.integer("is_test", 0) == 0) fail("it is in training mode");
  node.attributes.erase("is_test");
}

void shape_as_input(Draft& node) {
  node.set_input(1, node.builder.integers(node.attributes.integers("shape")));
  node.attributes.erase("shape");
}

void state_concat_axis(Draft& node) { node.attributes.set("axis", node.attributes.integer("axis", 1)); }

Revision::Adapt without(const char* attribute) {
  return [=](Draft& node) { node.attributes.erase(attribute); };
}

void refuse_as_open(Draft&) { fail("its early definition leaves its meaning open"); }

void refuse_split_input(Draft& node) {
  if (node.input(1)) refuse_as_open(node);
}

}  // namespace

std::vector<Revision> legacy_revisions() {
  return {
      {2, {"Pad", "LpPool", "GlobalLpPool"}, refuse_as_open},
      {2, {"Split"}, refuse_split_input},
      {3, {"GRU"}, refuse_as_open},
      {4, {"Concat"}, state_concat_axis},
      {5, {"Reshape"}, shape_as_input},
      {5, {"Reshape"}, without("consumed_inputs")},
      {6, {"Cast", "Tile"}, refuse_as_open},
      {6,
       {"Abs",       "Add",         "BatchNormalization",
        "Ceil",      "Clip",        "Div",
        "Dropout",   "Elu",         "Exp",
        "Floor",     "HardSigmoid", "InstanceNormalization",
        "LeakyRelu", "Log",         "Max",
        "Mean",      "Min",         "Mul",
        "Neg",       "PRelu",       "Reciprocal",
        "Relu",      "Selu",        "Sigmoid",
        "Sqrt",      "Sub",         "Sum",
        "Tanh"},
       without("consumed_inputs")},
      {7, {"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater"}, align_operand},
      {7, {"PRelu"}, align_slope},
      {7, {"Gemm"}, without("broadcast")},
      {7, {"BatchNormalization", "Dropout"}, require_test_mode},
      {7, {"RNN", "GRU", "LSTM"}, without("output_sequence")},
      {7, {"Upsample"}, refuse_as_open},
  };
}

}  // namespace skewline
