#include "partition/dataflow/partition.h"

#include <numeric>
#include <random>
#include <set>

#include "partition/dataflow/balance.h"
#include "partition/dataflow/constant_work.h"
#include "partition/dataflow/either_key.h"
#include "partition/dataflow/grouping.h"
#include "support.h"

namespace skewline {
namespace {

/// Tensor i is the result of node i. Some weights are shared.
Dataflow random_flow(std::mt19937& random, int size) {
  Dataflow flow;
  for (int node = 0; node < size; ++node) flow.add({.producer = node, .transfer = random() % 4 * 0.7});
  for (int node = 0; node < size; ++node) flow.add({.bytes = 1.0 + random() % 9, .is_weight = true});
  for (int node = 0; node < size; ++node) {
    Dataflow::Node& added = flow.nodes.emplace_back(random() % 10);
    for (int earlier = 0; earlier < node; ++earlier) {
      if (random() % 3 == 0) added.inputs.push_back(earlier);
    }
    added.inputs.push_back(size + static_cast<int>(random() % size));
  }
  return flow;
}

/// Calls `visit` with every way to number the nodes below `count` such that no edge runs backwards.
void for_each_numbering(const Dataflow& flow, int count,
                        const std::function<void(const std::vector<int>&)>& visit,
                        std::vector<int> numbers = {}) {
  if (numbers.size() == flow.nodes.size()) return visit(numbers);
  int least = 0;
  for (const int input : flow.nodes[numbers.size()].inputs)
    least = std::max(least, flow.tensors[input].is_weight ? 0 : numbers[input]);
  for (numbers.push_back(least); numbers.back() < count; ++numbers.back())
    for_each_numbering(flow, count, visit, numbers);
}

bool has_one_key_each(const std::vector<int>& groups, const Partition& partition) {
  std::map<int, int> keys;
  for (int node = 0; node < std::ssize(groups); ++node) {
    if (keys.try_emplace(groups[node], partition.key_of(node)).first->second != partition.key_of(node))
      return false;
  }
  return true;
}

TEST(EitherKey, GivesTheFewestGroupsAndNoNeedlessChange) {
  constexpr int kSize = 8;
  std::mt19937 random(0);
  for (int round = 0; round < 100; ++round) {
    const Dataflow flow = random_flow(random, kSize);
    const auto groups = [&](const std::vector<int>& keys) {
      return std::ranges::max(group_by_key(flow, keys));
    };
    std::vector<int> open(kSize);
    for (int& key : open) key = static_cast<int>(random() % 3) - 1;
    const std::vector<int> settled = settle_keys(flow, open, 1);
    for (int choice = 0; choice < 1 << kSize; ++choice) {
      std::vector<int> keys = open;
      for (int node = 0; node < kSize; ++node)
        keys[node] = open[node] == kEitherKey ? choice >> node & 1 : open[node];
      ASSERT_LE(groups(settled), groups(keys));
    }
    for (int node = 0; node < kSize; ++node) {
      ASSERT_TRUE(open[node] == kEitherKey || settled[node] == open[node]);
      std::vector<int> undone = settled;
      if (open[node] == kEitherKey && std::exchange(undone[node], 1) == 0) {
        ASSERT_GT(groups(undone), groups(settled));
      }
    }
  }
}

TEST(Partition, NeverFormsACycleAndIsLeastForTwoKeys) {
  std::mt19937 random(1);
  int surplus = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const Dataflow flow = random_flow(random, 2 + trial % 7);
    const int keys = 2 + trial % 2;
    Partition partition(flow);
    for (int node = 0; node < std::ssize(flow.nodes); ++node)
      partition.set_key(node, static_cast<int>(random() % keys));
    partition.merge_by_key();

    std::vector<int> groups;
    for (int node = 0; node < std::ssize(flow.nodes); ++node) groups.push_back(partition.group_of(node));
    ASSERT_TRUE(has_one_key_each(groups, partition));
    std::set<int> made;
    for (const Partition::Group& group : partition.groups()) {
      for (const int input : group.inputs) ASSERT_TRUE(made.contains(input));
      made.insert(group.outputs.begin(), group.outputs.end());
    }
    bool fewer_would_do = false;
    for_each_numbering(flow, partition.group_count() - 1, [&](const auto& fewer) {
      fewer_would_do = fewer_would_do || has_one_key_each(fewer, partition);
    });
    ASSERT_FALSE(fewer_would_do && keys == 2) << trial;
    surplus += fewer_would_do ? 1 : 0;
  }
  EXPECT_LE(surplus, 3);
}

TEST(Partition, AnEarlyInputPartsNodesOfOneKeyAndACopyIsIndependent) {
  Dataflow flow;
  flow.nodes = {{}, {.inputs = {flow.add({.producer = 0})}, .early_inputs = {0}}};
  const Partition whole(flow, 7);
  Partition copy = whole;
  copy.merge_by_key();
  EXPECT_EQ(whole.group_count(), 1);
  ASSERT_EQ(copy.group_count(), 2);
  EXPECT_EQ(copy.groups()[1].key, 7);
  EXPECT_EQ(copy.groups()[1].inputs, copy.groups()[0].outputs);
}

/// Infinite if the stages break a limit.
double heaviest_load(const Dataflow& flow, const std::vector<int>& stages, const StageLimits& limits) {
  for (const std::vector<int>& set : flow.together) {
    if (stages[set.front()] != stages[set.back()]) return HUGE_VAL;
  }
  double heaviest = 0;
  for (int stage = 0; stage < std::ssize(limits.speeds); ++stage) {
    std::vector<int> members;
    std::set<int> crossing;
    double load = 0;
    for (int node = 0; node < std::ssize(stages); ++node) {
      if (stages[node] == stage) load += flow.nodes[members.emplace_back(node)].cost / limits.speeds[stage];
      for (const int input : flow.nodes[node].inputs) {
        if (flow.tensors[input].is_weight) continue;
        if (stages[input] > stages[node]) return HUGE_VAL;
        if ((stages[input] == stage) != (stages[node] == stage)) crossing.insert(input);
      }
    }
    if (flow.weight_bytes(members) > limits.max_weight_bytes || (members.empty() && !limits.may_be_empty))
      return HUGE_VAL;
    for (const int tensor : crossing) load += flow.tensors[tensor].transfer;
    heaviest = std::max(heaviest, load);
  }
  return heaviest;
}

double least_load(const Dataflow& flow, const StageLimits& limits) {
  double least = HUGE_VAL;
  for_each_numbering(flow, static_cast<int>(limits.speeds.size()), [&](const auto& stages) {
    least = std::min(least, heaviest_load(flow, stages, limits));
  });
  return least;
}

TEST(Balance, MatchesExhaustiveSearch) {
  std::mt19937 random(2);
  constexpr int kTrials = 200;
  int missed = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    SCOPED_TRACE(trial);
    Dataflow flow = random_flow(random, 7);
    if (trial % 4 == 0) flow.together = {{static_cast<int>(random() % 7), static_cast<int>(random() % 7)}};
    StageLimits limits{{}, trial % 3 == 0 ? 16 : HUGE_VAL, trial % 2 == 0};
    for (int left = 1 + trial % 5 % 3; left >= 0; --left) limits.speeds.push_back(1 + random() % 2);
    const double least = least_load(flow, limits);
    if (least == HUGE_VAL) {
      EXPECT_THROW(balance(flow, limits, Effort::Quick), OptionError);
      continue;
    }
    const double load = heaviest_load(flow, balance(flow, limits, Effort::Thorough), limits);
    EXPECT_LE(load, 1.25 * least);
    missed += load > least + 1e-9 ? 1 : 0;
  }
  EXPECT_LE(missed, kTrials / 50);
}

TEST(Balance, FitsTheWeightsIntoTheFewestStages) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 100; ++trial) {
    const Dataflow flow = random_flow(random, 7);
    const std::vector<int> stages = balance_into_fewest(flow, 12, Effort::Thorough);
    StageLimits limits{std::vector<double>(std::ranges::max(stages) + 1, 1), 12};
    EXPECT_LT(heaviest_load(flow, stages, limits), HUGE_VAL);
    limits.speeds.pop_back();
    EXPECT_EQ(least_load(flow, limits), HUGE_VAL) << trial;
  }
}

TEST(Balance, ALongChainIsCutAtItsNarrowPlaces) {
  Dataflow flow;
  for (int node = 0; node < 20'000; ++node) {
    flow.nodes.push_back({1, node == 0 ? std::vector<int>() : std::vector{node - 1}});
    flow.add({.producer = node, .transfer = node % 50 == 49 ? 1.0 : 500.0});
  }
  const StageLimits limits{{1, 1, 2}};
  EXPECT_DOUBLE_EQ(heaviest_load(flow, balance(flow, limits, Effort::Quick), limits), 5002);
}

TEST(ConstantWork, EachPartCanRunOnWhatItIsGivenAndTheLastLeavesNoOutputOut) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 300; ++trial) {
    constexpr int kSize = 8;
    Dataflow whole = random_flow(random, kSize);
    const Interface model{{whole.add({})}, {kSize - 1, static_cast<int>(random() % (2 * kSize + 1))}};
    std::vector<bool> is_repeatable, varies;
    for (Dataflow::Node& node : whole.nodes) {
      if (random() % 5 == 0) node.inputs.push_back(model.inputs[0]);
      is_repeatable.push_back(random() % 8 != 0);
      varies.push_back(!is_repeatable.back() || std::ranges::any_of(node.inputs, [&](int tensor) {
        return tensor < kSize ? varies[tensor] : tensor == model.inputs[0];
      }));
    }
    for (const int output : model.outputs) whole.tensors[output].is_output = true;
    const ConstantWork work(whole, is_repeatable);
    const Dataflow rest = work.remainder();
    if (rest.nodes.empty()) continue;
    Partition partition(rest);
    for (int node = 0; node < std::ssize(rest.nodes); ++node) partition.set_key(node, random() % 2);
    partition.merge_by_key();

    std::set<int> passed{model.inputs[0]};
    std::vector<int> copies(kSize);
    for (int index = 0; const Partition::Group& group : partition.groups()) {
      const PartContents part = work.contents_of(group, ++index == partition.group_count(), model);
      std::set<int> held(part.interface.inputs.begin(), part.interface.inputs.end());
      EXPECT_TRUE(std::ranges::includes(passed, held));
      const auto is_at_hand = [&](int tensor) {
        return whole.tensors[tensor].is_weight || held.contains(tensor);
      };
      for (const int node : part.nodes) {
        EXPECT_TRUE(std::ranges::all_of(whole.nodes[node].inputs, is_at_hand));
        held.insert(node);
        ++copies[node];
      }
      EXPECT_TRUE(std::ranges::all_of(part.interface.outputs, is_at_hand));
      passed.insert(part.interface.outputs.begin(), part.interface.outputs.end());
    }
    for (const int output : model.outputs) EXPECT_TRUE(passed.contains(output));
    for (int node = 0; node < kSize; ++node) {
      EXPECT_EQ(work.contains(node), !varies[node]);
      EXPECT_TRUE(!varies[node] || copies[node] == 1);
    }
  }
}

}  // namespace
}  // namespace skewline
