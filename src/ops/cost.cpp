#include "ops/cost.h"

#include "ops/op_info.h"

namespace skewline {

double Cost::seconds() const {
  constexpr double kFlopsPerSecond = 80e9;
  constexpr double kBytesPerSecond = 20e9;
  constexpr double kSecondsPerNode = 0.2e-6;
  return std::max(flops / kFlopsPerSecond, bytes / kBytesPerSecond) + kSecondsPerNode;
}

double CostModel::estimate(const Dim& dim) const {
  return std::max(0.0, dim.estimate([&](const std::string& name) {
    const auto found = sizes_.find(sizes_.contains(name) ? name : name.substr(0, name.rfind(kAliasMark)));
    return static_cast<double>(found == sizes_.end() ? kDefaultSize : found->second);
  }));
}

double CostModel::elements(const Type& type) const {
  if (!type.shape) return kDefaultSize;
  double count = 1;
  for (const Dim& dim : *type.shape) count *= estimate(dim);
  return count;
}

double CostModel::bytes(const Type& type) const {
  return elements(type) * std::max(bit_width(type.dtype), 8) / 8;
}

double CostModel::flops(const Node& node) const {
  double total = 0;
  for (const Subgraph& inner : node.subgraphs()) {
    for (const Node* member : inner.graph->nodes()) total += flops(*member);
  }
  if (!node.subgraphs().empty() || node.output_count() == 0) return total;
  const OpInfo* info = find_op(node);
  if (info && (info->trait == Trait::View || info->trait == Trait::ReadsShape)) return 0;
  if (info && info->flops && node.output()->shape) return estimate(info->flops(OpView(node), *node.output()));
  return elements(info && info->trait == Trait::Reduction ? *node.input(0) : *node.output());
}

Cost CostModel::of(const Node& node) const {
  if (has_trait(node, Trait::View) || has_trait(node, Trait::ReadsShape)) return {};
  Cost cost{.flops = flops(node)};
  for (const Value* output : node.outputs()) cost.bytes += bytes(*output);
  // These read only what they return, however large the table.
  if (node.type.starts_with("Gather") || node.is("Slice")) return {cost.flops, 2 * cost.bytes};
  for (const Value* operand : node.operands()) cost.bytes += bytes(*operand);
  return cost;
}

}  // namespace skewline
