#include "ops/fused.h"

#include "ops/infer.h"

namespace skewline {
namespace {

void fused(const OpView& op, std::span<Facts> out) {
  std::ranges::move(infer_call(*fused_body(op.node), op), out.begin());
}

}  // namespace

std::vector<OpInfo> fused_ops() { return {{kFused, fused}}; }

}  // namespace skewline
