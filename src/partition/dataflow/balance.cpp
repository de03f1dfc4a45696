#include "partition/dataflow/balance.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "base/text.h"

namespace skewline {
namespace {

/// The best stages are the best cuts of some order. Cutting one order is exact and quick, so the search is
/// over orders: each is drawn at random, and then made to agree with most of the cuts that are the best so
/// far.
class Balancer {
 public:
  Balancer(const Dataflow& flow, Effort effort)
      : flow_(flow),
        units_(flow),
        cutter_(flow, units_),
        budget_(effort == Effort::Quick ? 2'000'000 : 100'000'000),
        order_(units_.size()) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  /// Looks for an order whose weights fit into `wanted` runs, or as few more as can be. Returns their number.
  size_t pack(double max_weight_bytes, size_t wanted) {
    for (const std::vector<int>& members : units_.members) {
      if (const double bytes = flow_.weight_bytes(members); bytes > max_weight_bytes) {
        fail<OptionError>("{} needs {} of weights{}, and a part may hold only {}",
                          flow_.describe(members.front()), show_bytes(bytes),
                          members.size() > 1 ? " with the nodes that must stay beside it" : "",
                          show_bytes(max_weight_bytes));
      }
    }
    const int64_t tries = std::clamp<int64_t>(budget_ / 500 / (units_.size() + 1), 2, 500);
    size_t fewest = cutter_.fill_greedily(order_, max_weight_bytes).size();
    for (int64_t attempt = 0; attempt < tries && fewest > wanted; ++attempt) {
      std::vector<int> order = draw_order();
      if (const size_t count = cutter_.fill_greedily(order, max_weight_bytes).size(); count < fewest) {
        fewest = count;
        order_ = std::move(order);
      }
    }
    return fewest;
  }

  /// Each stage takes all that fits, whatever the loads.
  std::vector<int> fill(double max_weight_bytes) const {
    std::vector<int> stages(units_.size());
    for (int place = 0, stage = 0; const int end : cutter_.fill_greedily(order_, max_weight_bytes)) {
      for (; place < end; ++place) stages[order_[place]] = stage;
      ++stage;
    }
    return by_node(stages);
  }

  std::vector<int> balance(const StageLimits& limits) {
    const int stages = static_cast<int>(limits.speeds.size());
    if (!limits.may_be_empty && stages > units_.size())
      fail<OptionError>("the model cannot be cut into {} stages: it has only {} pieces that can be parted",
                        stages, units_.size());
    ChainCutter::Cuts best = cut_first_order(limits);
    // A graph that is small, or nearly a chain, has few orders.
    const int64_t patience = 200 * free_neighbours();
    for (int64_t idle = 0; stages > 1 && idle < patience && cutter_.work() < budget_; ++idle) {
      std::vector<int> order = draw_order();
      const int first_free = below(stages);
      const int last_free = first_free + below(1 + below(stages));
      std::ranges::stable_sort(order, {}, [&](int unit) {
        return best.stages[unit] >= first_free && best.stages[unit] <= last_free ? first_free
                                                                                 : best.stages[unit];
      });
      // Cuts that are only as good are taken too, which gets the search off a plateau.
      if (auto cuts = cutter_.cut(order, limits, best.heaviest_load)) {
        if (cuts->heaviest_load < best.heaviest_load * (1 - 1e-9)) idle = 0;
        best = std::move(*cuts);
      }
    }
    return by_node(best.stages);
  }

 private:
  std::vector<int> by_node(const std::vector<int>& by_unit) const {
    std::vector<int> stages;
    for (const int unit : units_.unit_of) stages.push_back(by_unit[unit]);
    return stages;
  }
  /// How many units could change places with the next. With none, there is only one order.
  int64_t free_neighbours() const {
    int64_t count = 0;
    for (size_t place = 1; place < order_.size(); ++place)
      count += std::ranges::count(units_.predecessors[order_[place]], order_[place - 1]) == 0 ? 1 : 0;
    return count;
  }

  int below(size_t bound) { return static_cast<int>(random_() % bound); }

  /// A low bound makes cutting quick, so it is raised only as far as it must be.
  ChainCutter::Cuts cut_first_order(const StageLimits& limits) {
    constexpr int kTries = 6;
    double bound = 0;
    for (const Dataflow::Node& node : flow_.nodes) bound += node.cost;
    bound /= std::accumulate(limits.speeds.begin(), limits.speeds.end(), 0.0);
    for (int attempt = 0; attempt <= kTries; ++attempt) {
      bound = attempt < kTries ? 2 * bound : std::numeric_limits<double>::max();
      if (auto cuts = cutter_.cut(order_, limits, bound)) return std::move(*cuts);
    }
    fail<OptionError>("the model cannot be cut into {} stages", limits.speeds.size());
  }

  /// Most good orders finish one branch before the next, but not all do.
  std::vector<int> draw_order() { return below(4) == 0 ? draw_any_order() : draw_depth_first(below(2) == 0); }

  std::vector<int> draw_any_order() {
    std::vector<int> order;
    std::vector<size_t> waiting;
    for (int unit = 0; unit < units_.size(); ++unit) {
      if (waiting.emplace_back(units_.predecessors[unit].size()) == 0) order.push_back(unit);
    }
    // What follows `next` is ready.
    for (size_t next = 0; next < order.size(); ++next) {
      std::swap(order[next], order[next + below(order.size() - next)]);
      for (const int later : units_.successors[order[next]]) {
        if (--waiting[later] == 0) order.push_back(later);
      }
    }
    return order;
  }

  /// From the ends, which puts each unit as late as it can be, or from the starts, as early.
  std::vector<int> draw_depth_first(bool is_backwards) {
    const auto& onward = is_backwards ? units_.predecessors : units_.successors;
    const auto& behind = is_backwards ? units_.successors : units_.predecessors;
    std::vector<int> order;
    std::vector<bool> is_entered(units_.size());
    std::vector<int> stack;  // a unit to enter, or the complement of one to leave
    const auto push = [&](int unit, size_t siblings) {
      stack.push_back(unit);
      std::swap(stack.back(), stack[stack.size() - 1 - below(siblings + 1)]);
    };
    for (int unit = 0; unit < units_.size(); ++unit) {
      if (behind[unit].empty()) push(unit, stack.size());
    }
    while (!stack.empty()) {
      const int unit = stack.back();
      stack.pop_back();
      if (unit < 0) order.push_back(~unit);
      if (unit < 0 || is_entered[unit]) continue;
      is_entered[unit] = true;
      stack.push_back(~unit);
      for (size_t index = 0; index < onward[unit].size(); ++index) push(onward[unit][index], index);
    }
    if (!is_backwards) std::ranges::reverse(order);
    return order;
  }

  const Dataflow& flow_;
  Units units_;
  ChainCutter cutter_;
  int64_t budget_;
  std::vector<int> order_;
  std::mt19937 random_{0};
};

size_t least_conceivable_parts(const Dataflow& flow, double max_weight_bytes) {
  std::vector<int> all(flow.nodes.size());
  std::iota(all.begin(), all.end(), 0);
  return static_cast<size_t>(
      std::clamp(std::ceil(flow.weight_bytes(all) / std::max(max_weight_bytes, 1.0)), 1.0, 1e9));
}

}  // namespace

std::vector<int> balance(const Dataflow& flow, const StageLimits& limits, Effort effort) {
  Balancer balancer(flow, effort);
  const size_t stages = limits.speeds.size();
  if (const size_t needed =
          std::isfinite(limits.max_weight_bytes) ? balancer.pack(limits.max_weight_bytes, stages) : 1;
      needed > stages) {
    fail<OptionError>("the weights do not fit into {} parts of {}; {} would do", stages,
                      show_bytes(limits.max_weight_bytes), needed);
  }
  return balancer.balance(limits);
}

std::vector<int> balance_into_fewest(const Dataflow& flow, double max_weight_bytes, Effort effort) {
  const size_t least = least_conceivable_parts(flow, max_weight_bytes);
  Balancer balancer(flow, effort);
  const size_t count = balancer.pack(max_weight_bytes, least);
  // Balancing takes memory in the square of the stages.
  constexpr size_t kMostBalanced = 256;
  return count > kMostBalanced ? balancer.fill(max_weight_bytes)
                               : balancer.balance({std::vector<double>(count, 1), max_weight_bytes});
}

}  // namespace skewline
