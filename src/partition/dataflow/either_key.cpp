#include "partition/dataflow/either_key.h"

#include <algorithm>

namespace skewline {
namespace {

/// The two keys take turns, and `first` has the even ones.
class Turns {
 public:
  Turns(const Dataflow& flow, const std::vector<int>& keys, int first)
      : flow_(flow), keys_(keys), first_(first) {
    std::vector<int> earliest;
    for (int node = 0; node < std::ssize(keys); ++node) {
      const int ready = ready_turn(node, earliest);
      count = std::max(count, 1 + earliest.emplace_back(ready + (is_off(ready, keys[node]) ? 1 : 0)));
    }
    latest_.assign(keys.size(), count - 1);
    for (int node = static_cast<int>(keys.size()); node-- > 0;) {
      if (is_off(latest_[node], keys[node])) --latest_[node];
      for (const int input : flow.nodes[node].inputs) {
        if (const int from = flow.tensors[input].producer; from != Dataflow::kNone)
          latest_[from] = std::min(latest_[from], latest_[node]);
      }
    }
  }

  /// A node waits for a turn of the preferred key if the nodes after it have that much time.
  std::vector<int> settle(int preferred) const {
    std::vector<int> turns;
    std::vector<int> settled;
    for (int node = 0; node < std::ssize(keys_); ++node) {
      const int ready = ready_turn(node, turns);
      const bool waits = keys_[node] == kEitherKey ? is_off(ready, preferred) && ready < latest_[node]
                                                   : is_off(ready, keys_[node]);
      settled.push_back((first_ + turns.emplace_back(ready + (waits ? 1 : 0))) % 2);
    }
    return settled;
  }

  int count = 0;

 private:
  bool is_off(int turn, int key) const { return key != kEitherKey && (first_ + turn) % 2 != key; }

  int ready_turn(int node, const std::vector<int>& turns) const {
    int ready = 0;
    for (const int input : flow_.nodes[node].inputs) {
      if (const int from = flow_.tensors[input].producer; from != Dataflow::kNone)
        ready = std::max(ready, turns[from]);
    }
    return ready;
  }

  const Dataflow& flow_;
  const std::vector<int>& keys_;
  int first_;
  std::vector<int> latest_;
};

}  // namespace

std::vector<int> settle_keys(const Dataflow& flow, const std::vector<int>& keys, int preferred) {
  const auto starting_with = [&](int first) {
    const Turns turns(flow, keys, first);
    std::vector<int> settled = turns.settle(preferred);
    const int64_t others = std::ranges::count(settled, 1 - preferred);
    return std::tuple(turns.count, others, std::move(settled));
  };
  return std::get<std::vector<int>>(std::min(starting_with(0), starting_with(1)));
}

}  // namespace skewline
