#include "partition/dataflow/grouping.h"

#include <algorithm>
#include <map>
#include <set>

namespace skewline {
namespace {

/// The keys take turns, each running all that it can. Running a node early never holds another back, so all
/// that is to choose is whose turn it is.
class Grouper {
 public:
  Grouper(const Dataflow& flow, const std::vector<int>& keys) : units_(flow), turns_left_(units_.size()) {
    for (const std::vector<int>& members : units_.members) keys_.push_back(keys[members.front()]);
    for (size_t node = 0; node < flow.nodes.size(); ++node) {
      for (const int input : flow.nodes[node].early_inputs) {
        if (const int from = flow.tensors[input].producer; from != Dataflow::kNone)
          parted_.emplace(units_.unit_of[from], units_.unit_of[node]);
      }
    }
    for (int unit = units_.size(); unit-- > 0;) {
      for (const int next : units_.successors[unit]) {
        const bool ends_turn = keys_[next] != keys_[unit] || parted_.contains({unit, next});
        turns_left_[unit] = std::max(turns_left_[unit], turns_left_[next] + (ends_turn ? 1 : 0));
      }
    }
  }

  std::vector<int> group() const {
    std::vector<int> best;
    for (const int first : std::set(keys_.begin(), keys_.end())) {
      std::vector<int> groups = take_turns(first);
      if (best.empty() || std::ranges::max(groups) < std::ranges::max(best)) best = std::move(groups);
    }
    std::vector<int> by_node;
    for (const int unit : units_.unit_of) by_node.push_back(best[unit]);
    return by_node;
  }

 private:
  struct Queue {
    std::vector<int> units;
    int most_turns_left = 0;
  };

  /// After the first, the turn goes to the key that holds up the longest chain of turns.
  std::vector<int> take_turns(int first) const {
    std::vector<int> groups(units_.size());
    std::vector<int> earliest(units_.size());
    std::vector<size_t> waiting;
    std::map<int, Queue> ready;
    const auto queue = [&](int unit) {
      Queue& own = ready[keys_[unit]];
      own.units.push_back(unit);
      own.most_turns_left = std::max(own.most_turns_left, turns_left_[unit]);
    };
    for (int unit = 0; unit < units_.size(); ++unit) {
      if (waiting.emplace_back(units_.predecessors[unit].size()) == 0) queue(unit);
    }
    for (int turn = 0; !ready.empty(); ++turn) {
      auto chosen = turn == 0 ? ready.find(first) : ready.end();
      if (chosen == ready.end())
        chosen = std::ranges::max_element(ready, {},
                                          [](const auto& entry) { return entry.second.most_turns_left; });
      std::vector<int> running = std::move(ready.extract(chosen).mapped().units);
      while (!running.empty()) {
        const int unit = running.back();
        running.pop_back();
        groups[unit] = turn;
        for (const int next : units_.successors[unit]) {
          if (parted_.contains({unit, next})) earliest[next] = turn + 1;
          if (--waiting[next] > 0) continue;
          keys_[next] == keys_[unit] && earliest[next] <= turn ? running.push_back(next) : queue(next);
        }
      }
    }
    return groups;
  }

  Units units_;
  std::vector<int> keys_;
  /// The edges that an early input travels.
  std::set<std::pair<int, int>> parted_;
  std::vector<int> turns_left_;
};

}  // namespace

std::vector<int> group_by_key(const Dataflow& flow, const std::vector<int>& keys) {
  return Grouper(flow, keys).group();
}

}  // namespace skewline
