#include "base/fail.h"
#include "ops/op_info.h"
#include "ops/operator_table.h"

namespace skewline {
namespace {

/// ONNX has no schema for these operators, so their inference checks the signature too.
void unary(const OpView& op, std::span<Facts> out) {
  if (op.input_count() != 1 || out.size() != 1) fail("it takes one input and gives one output");
  out[0] = {{op[0].dtype, op[0].shape}};
}

}  // namespace

std::vector<OpInfo> microsoft_ops() {
  return {{.type = "QuickGelu", .infer = unary, .trait = Trait::Elementwise, .domain = kMicrosoftDomain}};
}

}  // namespace skewline
