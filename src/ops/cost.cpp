#include "ops/cost.h"

#include "ops/fused.h"
#include "ops/op_info.h"
#include "ops/shapes/size_table.h"
#include "skewline/error.h"

namespace skewline {

double Cost::seconds() const {
  constexpr double kFlopsPerSecond = 80e9;
  constexpr double kBytesPerSecond = 20e9;
  constexpr double kSecondsPerNode = 0.2e-6;
  return std::max((flops + idle_flops) / kFlopsPerSecond, bytes / kBytesPerSecond) + kSecondsPerNode;
}

CostModel CostModel::following(const Graph& graph, const Evaluator& evaluator,
                               const Observations& observed) const {
  CostModel model(sizes_);
  if (symbols_suffice(graph)) return model;
  model.table_ = std::make_shared<SizeTable>(
      graph, [&](const std::string& name) { return size_named(name); }, evaluator, observed);
  return model;
}

CostModel CostModel::guessing(int64_t size) const {
  CostModel model = *this;
  model.guess_ = size;
  return model;
}

int64_t CostModel::size_named(const std::string& name) const {
  const auto found = sizes_.find(sizes_.contains(name) ? name : name.substr(0, name.rfind(kAliasMark)));
  return found == sizes_.end() ? -1 : found->second;
}

const Facts& CostModel::facts_of(const Value& value) const { return table_ ? (*table_)[value] : value; }

double CostModel::estimate(const Dim& dim) const {
  return std::max(0.0, dim.estimate([&](const std::string& name) {
    const int64_t size = size_named(name);
    return static_cast<double>(size < 0 ? guess_ : size);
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

bool CostModel::knows_size_of(const Value& value) const {
  const Facts& facts = facts_of(value);
  return facts.is_tensor() && facts.shape && std::ranges::all_of(*facts.shape, follows_from_names);
}

Cost CostModel::arithmetic_of(const Node& node) const {
  const OpInfo* info = find_op(node);
  if (info && info->flops && facts_of(*node.output()).shape) {
    std::vector<const Facts*> operands;
    for (const Value* input : node.inputs()) operands.push_back(input ? &facts_of(*input) : nullptr);
    try {
      const Dim flops = info->flops(OpView(node, std::move(operands)), facts_of(*node.output()));
      // A depthwise 3x3 convolution takes as long as a product whose sums have 24 terms.
      constexpr double kLeastFlopsForEachResult = 48;
      const double useful = estimate(flops);
      const double least = kLeastFlopsForEachResult * elements(facts_of(*node.output()));
      return {.flops = useful,
              .is_guess = !follows_from_names(flops),
              .idle_flops = std::max(least - useful, 0.0)};
    } catch (const Error&) {
      // The sizes do not suit the node.
      return {.is_guess = true};
    }
  }
  if (!node.output()->container.empty()) return {.is_guess = node.opaque};
  const Value& touched = info && info->trait == Trait::Reduction ? *node.input(0) : *node.output();
  return {.flops = elements(facts_of(touched)), .is_guess = node.opaque || !knows_size_of(touched)};
}

/// Of two branches that may be taken the dearer counts, and of a loop with an open end one trip.
Cost CostModel::cost_inside(const Node& node) const {
  Cost total;
  for (const Subgraph& inner : node.subgraphs()) {
    const std::optional<double> runs = table_ ? table_->runs_of(*inner.graph) : std::nullopt;
    if (runs == 0.0) continue;
    Cost once;
    for (const Node* member : inner.graph->nodes()) {
      const Cost cost = of(*member);
      once = {once.flops + cost.flops, once.bytes + cost.bytes, once.is_guess || cost.is_guess,
              once.idle_flops + cost.idle_flops};
    }
    const bool is_guess = total.is_guess || once.is_guess || (!runs && !node.is("If") && !fused_body(node));
    const double trips = runs.value_or(1);
    const Cost all{
        .flops = once.flops * trips, .bytes = once.bytes * trips, .idle_flops = once.idle_flops * trips};
    if (all.seconds() >= total.seconds()) total = all;
    total.is_guess = is_guess;
  }
  return total;
}

Cost CostModel::of(const Node& node) const {
  if (has_trait(node, Trait::View) || has_trait(node, Trait::ReadsShape) || node.output_count() == 0)
    return {};
  Cost cost = node.subgraphs().empty() ? arithmetic_of(node) : cost_inside(node);
  if (!node.subgraphs().empty() && !fused_body(node)) return cost;
  cost.bytes = 0;
  for (const Value* output : node.outputs()) cost.bytes += output->is_used() ? bytes(*output) : 0;
  // These read only what they return, however large the table.
  if (node.type.starts_with("Gather") || node.is("Slice")) return {cost.flops, 2 * cost.bytes, cost.is_guess};
  for (const Value* operand : node.operands()) cost.bytes += bytes(*operand);
  return cost;
}

}  // namespace skewline
