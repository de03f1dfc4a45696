#include "outline/selection.h"

#include <algorithm>
#include <cmath>

namespace skewline {
namespace {

/// The windows that have been kept so far, from the inside out.
class Nesting {
 public:
  explicit Nesting(const Sequence& sequence) : lengths_(sequence.size()) {}

  void add(const Repeat& match) {
    for (const int start : match.starts) lengths_[start] = match.length;
  }

  /// Calls `visit(start, length)` for each outermost window within the match's first, and with a length of 0
  /// for each node that is in none.
  template <class Visit>
  void for_each_piece(const Repeat& match, Visit visit) const {
    for (int at = match.starts[0]; at < match.starts[0] + match.length; at += std::max(lengths_[at], 1))
      visit(at, lengths_[at]);
  }

 private:
  std::vector<int> lengths_;
};

/// `keep` sees the inner matches first, and may change each.
template <class Keep>
std::vector<Repeat> filter_outwards(const Sequence& sequence, std::vector<Repeat> matches, Keep keep) {
  Nesting nesting(sequence);
  for (auto match = matches.rbegin(); match != matches.rend(); ++match) {
    if (keep(*match, nesting))
      nesting.add(*match);
    else
      match->starts.clear();
  }
  std::erase_if(matches, [](const Repeat& match) { return match.starts.empty(); });
  return matches;
}

double weight_of(const Repeat& match, Preference preference) {
  return preference == Preference::MostRepeated ? static_cast<double>(match.starts.size()) : 1;
}

}  // namespace

std::vector<Repeat> apply_threshold(const Sequence& sequence, std::vector<Repeat> matches, double threshold,
                                    Preference preference) {
  return filter_outwards(sequence, std::move(matches), [&](const Repeat& match, const Nesting& nesting) {
    double own = 0;
    nesting.for_each_piece(match,
                           [&](int at, int length) { own += length == 0 ? sequence.value(at, at + 1) : 0; });
    return own * weight_of(match, preference) > threshold;
  });
}

std::vector<Repeat> prune(const Sequence& sequence, std::vector<Repeat> matches, const ScoreWindows& score,
                          double threshold, Preference preference) {
  // Trying every front would be quadratic in a long match.
  constexpr size_t kMaxFronts = 64;
  std::vector<int> cuts;
  std::vector<double> scores;
  return filter_outwards(sequence, std::move(matches), [&](Repeat& match, const Nesting& nesting) {
    const int first = match.starts[0];
    cuts.clear();
    nesting.for_each_piece(match, [&](int at, int) { cuts.push_back(at); });
    cuts.push_back(first + match.length);

    double best = -HUGE_VAL;
    int begin = first;
    for (size_t front = 0; front < std::min(cuts.size() - 1, kMaxFronts); ++front) {
      scores.resize(cuts.back() - cuts[front]);
      score(sequence, cuts[front], scores);
      for (size_t back = cuts.size() - 1; back > front; --back) {
        if (const int length = cuts[back] - cuts[front]; scores[length - 1] > best) {
          best = scores[length - 1];
          begin = cuts[front];
          match.length = length;
        }
      }
    }
    for (int& start : match.starts) start += begin - first;
    return preference == Preference::MostRepeated ? best * weight_of(match, preference) > threshold
                                                  : sequence.value(begin, begin + match.length) > threshold;
  });
}

std::vector<Repeat> keep_shortening(const Sequence& sequence, std::vector<Repeat> matches) {
  std::vector<int64_t> body_sizes;
  matches = filter_outwards(sequence, std::move(matches), [&](const Repeat& match, const Nesting& nesting) {
    int64_t pieces = 0;
    nesting.for_each_piece(match, [&](int, int) { ++pieces; });
    if (pieces > 1) body_sizes.push_back(pieces);
    return pieces > 1;
  });

  // Of the windows of a kept match only the first remains, as its body.
  std::vector<bool> is_gone(sequence.size());
  for (Repeat& match : matches) {
    std::vector<int> calls;
    std::ranges::copy_if(match.starts, std::back_inserter(calls), [&](int start) { return !is_gone[start]; });
    const int64_t body = body_sizes.back();
    body_sizes.pop_back();
    if (std::ssize(calls) * body <= std::ssize(calls) + body) {
      match.starts.clear();
      continue;
    }
    for (size_t call = 1; call < calls.size(); ++call)
      std::fill_n(is_gone.begin() + calls[call], match.length, true);
  }
  std::erase_if(matches, [](const Repeat& match) { return match.starts.empty(); });
  return matches;
}

}  // namespace skewline
