#include "outline/repeats.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <set>

#include "base/text.h"
#include "outline/exhaustive.h"
#include "outline/selection.h"

namespace skewline {
namespace {

/// A node for each digit, worth 10 unless `values` says otherwise.
ToyGraph toy(const std::string& digits, const std::map<int, double>& values = {},
             const std::map<int, std::vector<int>>& inputs = {}) {
  ToyGraph graph;
  for (const char digit : digits) {
    const int id = digit - '0';
    graph.inputs.push_back(inputs.contains(graph.size()) ? inputs.at(graph.size()) : std::vector<int>());
    graph.values.push_back(values.contains(id) ? values.at(id) : 10);
    graph.ids.push_back(id);
  }
  return graph;
}

std::string show(const std::vector<Repeat>& matches) {
  return join(
      matches, [](const Repeat& match) { return text("{}@{}", match.length, join(match.starts, {}, ",")); },
      " ");
}

void expect_selection(const ToyGraph& graph, double threshold, const std::string& expected) {
  const Sequence sequence = graph.sequence();
  for (const auto& found : {search_exhaustively(graph), find_repeats(sequence, Preference::Largest)})
    EXPECT_EQ(show(apply_threshold(sequence, found, threshold, Preference::Largest)), expected);
}

TEST(Repeats, NestAndKeepInnerMatchesThatAddValue) {
  expect_selection(toy("012012"), 0, "3@0,3");
  expect_selection(toy("01120112"), 0, "4@0,4 1@1,2,5,6");
}

TEST(Repeats, TheThresholdDropsWrappersAndThenSmallMatches) {
  const ToyGraph graph = toy("0120012012000000", {{1, 11}, {2, 12}});
  expect_selection(graph, -1, "5@0,7 2@1,5,8 2@3,10,12,14 1@0,3,4,7,10,11,12,13,14,15");
  expect_selection(graph, 0, "2@1,5,8 1@0,3,4,7,10,11,12,13,14,15");
  expect_selection(graph, 15, "2@1,5,8 2@3,10,12,14");
}

TEST(Repeats, OverlappingWindowsAreThinnedOut) {
  const ToyGraph graph = toy("0110110110", {{1, 11}});
  expect_selection(graph, -1, "4@0,6 2@1,4,7 1@1,2,4,5,7,8 1@0,3,6,9");
  expect_selection(graph, 5, "1@1,2,4,5,7,8 1@0,3,6,9");
}

TEST(Repeats, WiringSplitsEqualIds) {
  const ToyGraph graph = toy("6125126612712812", {{1, 11}, {5, 1}, {6, 1}, {7, 1}, {8, 1}},
                             {{1, {0}},
                              {2, {0, 0}},
                              {4, {0}},
                              {5, {4, 0}},
                              {8, {0}},
                              {9, {0, 8}},
                              {11, {0}},
                              {12, {11, 0}},
                              {14, {0}},
                              {15, {14, 0}}});
  expect_selection(graph, -1, "2@4,11,14 1@4,8,11,14 1@5,9,12,15 1@6,7");
  expect_selection(graph, 9, "1@4,8,11,14 1@5,9,12,15");
}

TEST(Repeats, OutsideTensorsMustPairOneToOne) {
  const ToyGraph graph = toy("000123123", {}, {{3, {1}}, {4, {1}}, {5, {1}}, {6, {0}}, {7, {0}}, {8, {2}}});
  EXPECT_EQ(show(isomorphic_repeats(graph)), "1@0,1,2 1@3,6 1@4,7 1@5,8 2@0,1 2@3,6");
  EXPECT_TRUE(graph.sequence().are_isomorphic(3, 6, 2));
  EXPECT_FALSE(graph.sequence().are_isomorphic(4, 7, 2));
}

TEST(Repeats, PruningKeepsTheBestPartByAnyScore) {
  const ToyGraph graph = toy("012012555555");
  expect_selection(graph, -1, "3@6,9 3@0,3 1@6,7,8,9,10,11");
  const auto score = [](const Sequence&, int begin, std::span<double> scores) {
    for (int length = 1; length <= std::ssize(scores); ++length)
      scores[length - 1] = length % 3 + length / 1e3 + begin / 1e6;
  };
  const Sequence sequence = graph.sequence();
  EXPECT_EQ(
      show(prune(sequence, find_repeats(sequence, Preference::Largest), score, 15, Preference::Largest)),
      "2@7,10 2@1,4");
}

TEST(Repeats, TheTrafficScoreTrimsACheapNodeThatWidensTheBoundary) {
  // The cheap node 1 brings in a second tensor.
  const ToyGraph graph = toy("012012", {{0, 1000}, {1, 0.1}, {2, 0}},
                             {{0, {-1}}, {1, {0, -2}}, {2, {1}}, {3, {-3}}, {4, {3, -4}}, {5, {4}}});
  const Sequence sequence = graph.sequence();
  const std::vector<Repeat> matches{{2, {0, 3}}};
  EXPECT_EQ(show(prune(sequence, matches, score_by_value, 1, Preference::MostRepeated)), "2@0,3");
  EXPECT_EQ(show(prune(sequence, matches, score_by_traffic, 1, Preference::MostRepeated)), "1@0,3");
}

TEST(Repeats, AStackOfLayersIsFoundLayerByLayerWhenRepeatsCount) {
  const Sequence sequence = toy("0120120120120120120120").sequence();
  EXPECT_EQ(find_repeats(sequence, Preference::Largest).front().length, 10);
  EXPECT_EQ(show({find_repeats(sequence, Preference::MostRepeated).front()}), "3@1,4,7,10,13,16,19");
}

TEST(Repeats, ACheapMatchCountsIfItRepeatsOften) {
  const Sequence sequence = toy("01010101", {{0, 0.2}, {1, 0.2}}).sequence();
  const std::vector<Repeat> matches{{2, {0, 2, 4, 6}}};
  EXPECT_TRUE(apply_threshold(sequence, matches, 1, Preference::Largest).empty());
  EXPECT_EQ(apply_threshold(sequence, matches, 1, Preference::MostRepeated), matches);
}

TEST(Repeats, NoWindowSpansABarrier) {
  Sequence sequence;
  for (int node = 0; node < 8; ++node) {
    if (node == 6) sequence.add_barrier();
    sequence.add_node(node % 4, 1, {}, {});
  }
  EXPECT_EQ(show(find_repeats(sequence, Preference::Largest)), "2@2,6 2@0,4");
}

/// Copies of a few blocks, with now and then an edge changed.
ToyGraph random_graph(std::mt19937& random) {
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  std::vector<std::vector<std::vector<int>>> blocks(1 + below(3));
  for (auto& block : blocks) {
    for (int left = 1 + below(4); left > 0; --left) block.push_back({below(3), 1 + below(4), 1 + below(4)});
  }
  ToyGraph graph;
  const int edges = below(3);
  for (const int size = 4 + below(28); graph.size() < size;) {
    for (const std::vector<int>& node : blocks[below(static_cast<int>(blocks.size()))]) {
      std::vector<int>& inputs = graph.inputs.emplace_back();
      for (int slot = 1; slot <= edges; ++slot)
        inputs.push_back(below(12) == 0 ? -1 - below(2) : graph.size() - node[slot]);
      graph.ids.push_back(node[0]);
      graph.values.push_back(10 + node[0]);
    }
  }
  return graph;
}

void expect_sound(const ToyGraph& graph, const std::vector<Repeat>& matches) {
  for (size_t index = 0; index < matches.size(); ++index) {
    const auto& [length, starts] = matches[index];
    ASSERT_GE(starts.size(), 2U);
    for (size_t window = 1; window < starts.size(); ++window) {
      ASSERT_GE(starts[window], starts[window - 1] + length);
      ASSERT_EQ(graph.form_of(starts[window], length), graph.form_of(starts[0], length));
    }
    for (size_t outer = 0; outer < index; ++outer)
      ASSERT_TRUE(fits_cleanly(matches[index], matches[outer]) ||
                  fits_cleanly(matches[outer], matches[index]))
          << show(matches);
  }
}

TEST(Repeats, RandomGraphsAgreeWithTheExhaustiveSearch) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 600; ++trial) {
    SCOPED_TRACE(trial);
    const ToyGraph graph = random_graph(random);
    const Sequence sequence = graph.sequence();
    for (const Preference preference : {Preference::Largest, Preference::MostRepeated}) {
      const std::vector<Repeat> found = find_repeats(sequence, preference);
      expect_sound(graph, found);
      expect_sound(graph, prune(sequence, found, score_by_traffic, 0, preference));
      expect_sound(graph, keep_shortening(sequence, found));
    }
    const std::vector<Repeat> ours = find_repeats(sequence, Preference::Largest);
    const std::vector<Repeat> theirs = search_exhaustively(graph);
    ASSERT_EQ(ours.empty(), theirs.empty());
    if (ours.empty()) continue;
    EXPECT_EQ(graph.value_of(ours.front()), graph.value_of(theirs.front()));
    // Nothing is left that the exhaustive search would add to our choice.
    for (const Repeat& repeat : isomorphic_repeats(graph)) {
      const Repeat pair{repeat.length, {repeat.starts.front(), repeat.starts.back()}};
      const auto leaves_room = [&](const Repeat& taken) {
        return std::ranges::all_of(pair.starts, [&](int start) {
          return std::ranges::none_of(
              taken.starts, [&](int at) { return at < start + pair.length && start < at + taken.length; });
        });
      };
      EXPECT_FALSE(pair.starts[1] - pair.starts[0] >= pair.length && std::ranges::all_of(ours, leaves_room));
    }
  }
}

}  // namespace
}  // namespace skewline
