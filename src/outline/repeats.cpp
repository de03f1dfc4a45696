#include "outline/repeats.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "outline/suffix_tree.h"

namespace skewline {
namespace {

/// For each place between two nodes, how many tensors are made before it and read after it.
std::vector<int> count_crossings(const Sequence& sequence) {
  std::vector<int> crossings(sequence.size() + 2);
  for (const Sequence::Tensor& tensor : sequence.tensors()) {
    if (tensor.producer == Sequence::kNone || tensor.last_reader == Sequence::kNone) continue;
    ++crossings[tensor.producer + 1];
    --crossings[std::min(tensor.last_reader, sequence.size()) + 1];
  }
  std::partial_sum(crossings.begin(), crossings.end(), crossings.begin());
  return crossings;
}

/// Once a match is taken, its first window speaks for all: the others are closed, and whatever is found in it
/// later is mirrored into them. So the text shrinks, and no candidate can cross a match or fit it badly.
class RepeatFinder {
 public:
  RepeatFinder(const Sequence& sequence, Preference preference)
      : sequence_(sequence),
        preference_(preference),
        segments_(sequence.size()),
        crossings_(count_crossings(sequence)),
        owners_(sequence.size(), Sequence::kNone) {
    for (const int barrier : sequence.barriers()) segments_.cut_before(barrier);
  }

  std::vector<Repeat> find() {
    while (!exhaust(SuffixTree(sequence_, segments_))) {
    }
    return std::move(matches_);
  }

 private:
  /// A branch under the best rank that it may still have. The greatest is the best.
  struct Candidate {
    int64_t value = 0;
    int length = 0;
    int count = 0;
    /// Negated. Of the rotations of a layer, this finds the one that begins where the layer does.
    int crossings = 0;
    int first_start = 0;
    int branch = 0;

    auto operator<=>(const Candidate&) const = default;
  };

  /// False if the tree has gone so stale that building a new one costs less than going on.
  bool exhaust(const SuffixTree& tree) {
    constexpr int64_t kVisitsPerStart = 12;
    std::vector<Candidate> unseen;
    for (int index = 0; index < std::ssize(tree.branches); ++index) {
      const SuffixTree::Branch& branch = tree.branches[index];
      const int length =
          std::min(branch.longest,
                   preference_ == Preference::Largest ? branch.last_start - branch.first_start : branch.gap);
      if (length < branch.shortest) continue;
      unseen.push_back(rank_at_best(index, branch.first_start, length));
    }
    std::ranges::stable_sort(unseen, {}, [](const Candidate& c) { return std::pair(c.value, c.length); });

    std::priority_queue<Candidate> seen;
    const size_t earlier_matches = matches_.size();
    for (int64_t budget = kVisitsPerStart * std::ssize(tree.starts); !unseen.empty() || !seen.empty();) {
      if (budget < 0 && matches_.size() > earlier_matches) return false;
      const bool is_seen = unseen.empty() || (!seen.empty() && seen.top() > unseen.back());
      const Candidate queued = is_seen ? seen.top() : unseen.back();
      is_seen ? seen.pop() : unseen.pop_back();
      const SuffixTree::Branch& branch = tree.branches[queued.branch];
      budget -= branch.end - branch.begin;
      if (!choose_windows(tree, branch, queued.length)) continue;
      const Candidate now = rank_choice(queued.branch);
      if (now < queued) {
        seen.push(now);
      } else if (take_choice() && now.length > branch.shortest) {
        seen.push(rank_at_best(queued.branch, now.first_start, now.length - 1));
      }
    }
    return true;
  }

  /// Sets `choice_` to the longest windows of the branch that are still free, if there are two.
  bool choose_windows(const SuffixTree& tree, const SuffixTree::Branch& branch, int longest) {
    open_.clear();
    for (int index = branch.begin; index < branch.end; ++index) {
      const int start = tree.starts[index];
      if (const int room = segments_.room(start); room >= branch.shortest) open_.emplace_back(start, room);
    }
    if (open_.size() < 2) return false;
    std::ranges::sort(open_);
    // Windows that overlap are a run of some shorter period, which repeats more often.
    for (size_t index = 1; preference_ == Preference::MostRepeated && index < open_.size(); ++index)
      longest = std::min(longest, open_[index].first - open_[index - 1].first);
    if (longest < branch.shortest) return false;
    if (fit(longest)) return true;
    int fits = branch.shortest - 1;
    while (longest - fits > 1) {
      const int middle = std::midpoint(fits, longest);
      (fit(middle) ? fits : longest) = middle;
    }
    return fits >= branch.shortest && fit(fits);
  }

  bool fit(int length) {
    choice_.length = length;
    choice_.starts.clear();
    for (const auto& [start, room] : open_) {
      if (room >= length && (choice_.starts.empty() || start >= choice_.starts.back() + length))
        choice_.starts.push_back(start);
    }
    return choice_.starts.size() >= 2;
  }

  Candidate rank_at_best(int branch, int start, int length) const {
    return {.value = sequence_.exact_value(start, start + length),
            .length = length,
            .count = INT32_MAX,
            .branch = branch};
  }

  Candidate rank_choice(int branch) const {
    const int first = choice_.starts.front();
    return {sequence_.exact_value(first, first + choice_.length),
            choice_.length,
            static_cast<int>(choice_.starts.size()),
            -crossings_[first + choice_.length] - crossings_[choice_.starts[1]],
            first,
            branch};
  }

  bool take_choice() {
    const int length = choice_.length;
    const int first = choice_.starts.front();
    // The tree compares hashes.
    if (!std::ranges::all_of(choice_.starts,
                             [&](int start) { return sequence_.are_isomorphic(first, start, length); }))
      return false;
    Repeat match{length, {}};
    for (const int start : choice_.starts) {
      if (const int owner = owners_[start]; owner == Sequence::kNone) {
        match.starts.push_back(start);
      } else {
        for (const int outer : matches_[owner].starts)
          match.starts.push_back(outer + start - open_windows_[owner]);
      }
      segments_.cut_before(start);
      segments_.cut_before(start + length);
      if (start != first) segments_.close(start, start + length);
    }
    std::ranges::sort(match.starts);
    std::fill_n(owners_.begin() + first, length, static_cast<int>(matches_.size()));
    open_windows_.push_back(first);
    matches_.push_back(std::move(match));
    return true;
  }

  const Sequence& sequence_;
  Preference preference_;
  Segments segments_;
  std::vector<int> crossings_;
  std::vector<Repeat> matches_;
  /// By match: the start of the window that speaks for all.
  std::vector<int> open_windows_;
  /// By node: the innermost match whose open window holds it.
  std::vector<int> owners_;
  /// The starts of the branch at hand, each with its room.
  std::vector<std::pair<int, int>> open_;
  Repeat choice_;
};

}  // namespace

std::vector<Repeat> find_repeats(const Sequence& sequence, Preference preference) {
  return RepeatFinder(sequence, preference).find();
}

}  // namespace skewline
