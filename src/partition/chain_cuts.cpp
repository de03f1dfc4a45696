#include "partition/chain_cuts.h"

#include <cmath>
#include <cstdint>
#include <numeric>

namespace skewline {
namespace {

class Cutter {
 public:
  Cutter(const Chain& chain, const std::vector<double>& speeds)
      : speeds_(speeds), before_(chain.costs.size() + 1), cuts_(chain.cut_costs) {
    std::partial_sum(chain.costs.begin(), chain.costs.end(), before_.begin() + 1);
    cuts_.resize(before_.size());
    cuts_.front() = cuts_.back() = 0;
  }

  double upper_bound() const {
    double bound = 1;
    for (const double speed : speeds_) bound += before_.back() / speed;
    for (const double cut : cuts_) bound += std::isfinite(cut) ? 2 * cut : 0;
    return bound;
  }

  /// Runs that each take at most `limit`, or nothing. A run's time is a term for its start plus a term for
  /// its end, so the best start so far is the best for every end.
  std::vector<size_t> within(double limit) const {
    constexpr size_t kNone = SIZE_MAX;
    const size_t places = before_.size();
    std::vector<std::vector<size_t>> start_of(speeds_.size(), std::vector<size_t>(places, kNone));
    for (size_t run = 0; run < speeds_.size(); ++run) {
      const auto start_term = [&](size_t start) { return cuts_[start] - before_[start] / speeds_[run]; };
      size_t best = kNone;
      for (size_t end = 1; end < places; ++end) {
        const bool is_reachable = run == 0 ? end == 1 : start_of[run - 1][end - 1] != kNone;
        if (is_reachable && (best == kNone || start_term(end - 1) < start_term(best))) best = end - 1;
        if (best != kNone && start_term(best) + before_[end] / speeds_[run] + cuts_[end] <= limit)
          start_of[run][end] = best;
      }
    }
    std::vector<size_t> starts(speeds_.size());
    size_t end = places - 1;
    for (size_t run = starts.size(); run-- > 0;) {
      end = starts[run] = start_of[run][end];
      if (end == kNone) return {};
    }
    return starts;
  }

 private:
  const std::vector<double>& speeds_;
  std::vector<double> before_;
  std::vector<double> cuts_;
};

}  // namespace

std::vector<size_t> cut_chain(const Chain& chain, const std::vector<double>& speeds) {
  constexpr double kPrecision = 1e-9;
  constexpr int kMaxHalvings = 100;
  const Cutter cutter(chain, speeds);
  double low = 0;
  double high = cutter.upper_bound();
  std::vector<size_t> best = cutter.within(high);
  for (int halving = 0; !best.empty() && high - low > kPrecision * high && halving < kMaxHalvings;
       ++halving) {
    const double middle = (low + high) / 2;
    std::vector<size_t> starts = cutter.within(middle);
    (starts.empty() ? low : high) = middle;
    if (!starts.empty()) best = std::move(starts);
  }
  return best;
}

}  // namespace skewline
