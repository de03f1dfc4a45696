#include <cmath>
#include <random>

#include "partition/chain_cuts.h"
#include "partition/grouping.h"
#include "support.h"

namespace skewline {
namespace {

KeyedGraph random_graph(std::mt19937& random, size_t size, int keys, bool has_cuts) {
  KeyedGraph graph;
  for (size_t node = 0; node < size; ++node) {
    graph.keys.push_back(static_cast<int>(random() % keys));
    auto& edges = graph.incoming.emplace_back();
    for (size_t from = 0; from < node; ++from) {
      if (random() % 3 == 0) edges.push_back({from, has_cuts && random() % 4 == 0});
    }
  }
  return graph;
}

bool is_valid(const KeyedGraph& graph, const std::vector<size_t>& group_of) {
  for (size_t node = 0; node < group_of.size(); ++node) {
    for (const KeyedGraph::Edge& edge : graph.incoming[node]) {
      if (group_of[edge.from] + (edge.is_cut ? 1 : 0) > group_of[node]) return false;
    }
    for (size_t other = 0; other < node; ++other) {
      if (group_of[other] == group_of[node] && graph.keys[other] != graph.keys[node]) return false;
    }
  }
  return true;
}

bool can_be_grouped(const KeyedGraph& graph, size_t groups, std::vector<size_t>& group_of) {
  if (!is_valid(graph, group_of)) return false;
  if (group_of.size() == graph.keys.size()) return true;
  for (size_t group = 0; group < groups; ++group) {
    group_of.push_back(group);
    if (can_be_grouped(graph, groups, group_of)) return true;
    group_of.pop_back();
  }
  return false;
}

TEST(Grouping, NeverFormsACycleAndIsLeastForTwoKeys) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 400; ++trial) {
    const bool is_plain = trial % 2 == 0;
    const KeyedGraph graph = random_graph(random, 1 + random() % 8, is_plain ? 2 : 3, !is_plain);
    const auto groups = group_by_key(graph);
    std::vector<size_t> group_of(graph.keys.size(), SIZE_MAX);
    for (size_t group = 0; group < groups.size(); ++group) {
      for (const size_t node : groups[group]) group_of[node] = group;
    }
    ASSERT_EQ(std::ranges::count(group_of, SIZE_MAX), 0);
    ASSERT_TRUE(is_valid(graph, group_of));
    std::vector<size_t> search;
    ASSERT_FALSE(is_plain && can_be_grouped(graph, groups.size() - 1, search));
  }
}

double slowest_run(const Chain& chain, const std::vector<double>& speeds, std::vector<size_t> starts) {
  starts.push_back(chain.costs.size());
  double slowest = 0;
  for (size_t run = 0; run < speeds.size(); ++run) {
    double time = (run > 0 ? chain.cut_costs[starts[run]] : 0) +
                  (run + 1 < speeds.size() ? chain.cut_costs[starts[run + 1]] : 0);
    for (size_t node = starts[run]; node < starts[run + 1]; ++node) time += chain.costs[node] / speeds[run];
    slowest = std::max(slowest, starts[run] < starts[run + 1] ? time : HUGE_VAL);
  }
  return slowest;
}

TEST(ChainCuts, MatchExhaustiveSearch) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 500; ++trial) {
    Chain chain;
    for (size_t size = 1 + random() % 9; chain.costs.size() < size;) {
      chain.costs.push_back(static_cast<double>(random() % 20));
      chain.cut_costs.push_back(random() % 6 == 0 ? HUGE_VAL : static_cast<double>(random() % 8));
    }
    std::vector<double> speeds(1 + random() % 4);
    for (double& speed : speeds) speed = static_cast<double>(1 + random() % 3);

    double best = HUGE_VAL;
    for (unsigned chosen = 1; chosen < 1U << chain.costs.size(); chosen += 2) {
      std::vector<size_t> starts;
      for (size_t node = 0; node < chain.costs.size(); ++node) {
        if ((chosen >> node & 1) != 0) starts.push_back(node);
      }
      if (starts.size() == speeds.size()) best = std::min(best, slowest_run(chain, speeds, starts));
    }
    const std::vector<size_t> starts = cut_chain(chain, speeds);
    ASSERT_EQ(starts.empty(), std::isinf(best));
    ASSERT_TRUE(starts.empty() || slowest_run(chain, speeds, starts) <= best + 1e-6);
  }
}

}  // namespace
}  // namespace skewline
