#include "backends/cpu/quantized/product/pair_runs.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

namespace skewline::cpu {
namespace {

using RunKind = PairRun::Kind;
constexpr int64_t kMostPanelColumns = 32;
/// Loops of this fixed length become vector code.
constexpr int64_t kColumnsAtOnce = 8;

/// Products with codes less 128 fit 16 bits if the magnitudes of the weights add up to no more than this.
constexpr int16_t kLargestLane = 255;

int16_t magnitude(int number) {
  return std::max(static_cast<int16_t>(number), static_cast<int16_t>(-number));
}

/// What the weights of some quads may make of each 16-bit lane.
struct LaneBounds {
  LaneBounds() = default;
  LaneBounds(const int8_t* weights, int64_t quads, int64_t columns) {
    for (int64_t first = 0; first < 2 * columns; first += 2 * kColumnsAtOnce) {
      std::array<int16_t, 2 * kColumnsAtOnce> sums{};
      std::array<int16_t, 2 * kColumnsAtOnce> largest{};
      for (int64_t quad = 0; quad < quads; ++quad) {
        std::array<int16_t, 2 * kColumnsAtOnce> pairs;
        std::memcpy(pairs.data(), weights + 4 * columns * quad + 2 * first, sizeof(pairs));
        for (size_t lane = 0; lane < pairs.size(); ++lane) {
          const auto high = static_cast<int16_t>(pairs[lane] >> 8);
          const auto low = static_cast<int16_t>(static_cast<int16_t>(pairs[lane] << 8) >> 8);
          sums[lane] = static_cast<int16_t>(sums[lane] + magnitude(low) + magnitude(high));
          largest[lane] = std::max(largest[lane], magnitude(low + high));
        }
      }
      std::ranges::copy(sums, magnitudes.begin() + first);
      for (const int16_t pair : largest) largest_pair = std::max(largest_pair, pair);
    }
  }

  void add(const LaneBounds& other) {
    for (size_t lane = 0; lane < magnitudes.size(); ++lane)
      magnitudes[lane] = static_cast<int16_t>(magnitudes[lane] + other.magnitudes[lane]);
    largest_pair = std::max(largest_pair, other.largest_pair);
  }

  bool pairs_fit() const { return largest_pair <= PairRun::kLargestPair; }
  bool is_narrow() const {
    int16_t largest = 0;
    for (const int16_t sum : magnitudes) largest = std::max(largest, sum);
    return pairs_fit() && largest <= kLargestLane;
  }

  std::array<int16_t, 2 * kMostPanelColumns> magnitudes{};
  int16_t largest_pair = 0;
};

/// Looks for an order of a window's depth in which no pair saturates in any column. Large weights are rare,
/// so most have many partners to choose from.
class Matchmaker {
 public:
  Matchmaker(int8_t* weights, int64_t columns) : weights_(weights), columns_(columns) {
    std::iota(order_.begin(), order_.end(), 0);
    for (size_t place = 0; place < kPlaces; ++place) {
      for (int64_t column = 0; column < columns; ++column) by_depth_[place][column] = weight(place, column);
    }
  }

  /// If there is one, it moves the weights and writes where each place's came from.
  bool reorder(uint8_t* order) {
    if (!trade_partners() && !search()) return false;
    for (size_t place = 0; place < kPlaces; ++place) {
      for (int64_t column = 0; column < columns_; ++column)
        weight(place, column) = static_cast<int8_t>(by_depth_[order_[place]][column]);
    }
    for (size_t pair = 0; pair < kPlaces; pair += 2)
      *order++ = static_cast<uint8_t>(order_[pair] | order_[pair + 1] << 4);
    return true;
  }

 private:
  static constexpr size_t kPlaces = PairRun::kWindowBytes;

  int8_t& weight(size_t place, int64_t column) const {
    return weights_[(place / 4 * columns_ + column) * 4 + place % 4];
  }

  bool suit(size_t first, size_t second) const {
    int16_t largest = 0;
    for (size_t column = 0; column < kMostPanelColumns; ++column)
      largest = std::max(largest, magnitude(by_depth_[first][column] + by_depth_[second][column]));
    return largest <= PairRun::kLargestPair;
  }

  bool fits(size_t pair) const { return suit(order_[pair], order_[pair + 1]); }

  /// This is quick, and enough for most windows.
  bool trade_partners() {
    for (size_t pair = 0; pair < kPlaces; pair += 2) {
      if (!fits(pair) && !mend(pair)) return false;
    }
    return true;
  }

  bool search() {
    for (size_t first = 0; first < kPlaces; ++first) {
      for (size_t second = 0; second < first; ++second) {
        if (!suit(first, second)) continue;
        partners_[first] |= 1U << second;
        partners_[second] |= 1U << first;
      }
    }
    return match((1U << kPlaces) - 1);
  }

  /// Pairs up those in `left`, starting with the one that has the least choice. It gives up after a while.
  bool match(unsigned left) {
    if (left == 0) return true;
    const auto choice = [&](int member) { return std::popcount(partners_[member] & left); };
    int first = std::countr_zero(left);
    for (unsigned rest = left; rest != 0; rest &= rest - 1) {
      if (choice(std::countr_zero(rest)) < choice(first)) first = std::countr_zero(rest);
    }
    const size_t pair = kPlaces - std::popcount(left);
    for (unsigned rest = partners_[first] & left; rest != 0 && --tries_ > 0; rest &= rest - 1) {
      order_[pair] = static_cast<uint8_t>(first);
      order_[pair + 1] = static_cast<uint8_t>(std::countr_zero(rest));
      if (match(left & ~(1U << first) & ~(1U << order_[pair + 1]))) return true;
    }
    return false;
  }

  /// Trades a member with another pair, so that both fit.
  bool mend(size_t pair) {
    for (size_t step = 2; step < kPlaces; ++step) {
      const size_t other = (pair + step) % kPlaces;
      std::swap(order_[pair], order_[other]);
      if (fits(pair) && fits(other - other % 2)) return true;
      std::swap(order_[pair], order_[other]);
    }
    return false;
  }

  int8_t* weights_;
  int64_t columns_;
  std::array<std::array<int16_t, kMostPanelColumns>, kPlaces> by_depth_{};
  std::array<uint8_t, kPlaces> order_;
  /// For each place, a bit for each that suits it.
  std::array<unsigned, kPlaces> partners_{};
  int tries_ = 32;
};

/// A window, what is left of a segment, or some windows that are narrow together.
struct Stretch {
  int8_t* weights;
  int64_t quads;
  bool starts_segment;
  /// The best that it allows as it stands.
  RunKind kind;
};

std::vector<Stretch> stretches_of(const PairPanel& panel) {
  // Longer spans gain little, and would seldom be equal.
  constexpr int64_t kMostSpanQuads = 4 * PairRun::kWindowQuads;
  std::vector<Stretch> stretches;
  LaneBounds span;
  for (int64_t segment = 0; segment < panel.segments; ++segment) {
    for (int64_t first = 0; first < panel.quads; first += PairRun::kWindowQuads) {
      int8_t* weights = panel.weights + 4 * panel.columns * (segment * panel.quads + first);
      const int64_t quads = std::min(PairRun::kWindowQuads, panel.quads - first);
      const bool is_whole = quads == PairRun::kWindowQuads;
      const LaneBounds own(weights, quads, panel.columns);
      span.add(own);
      if (first > 0 && is_whole && stretches.back().quads < kMostSpanQuads && span.is_narrow()) {
        stretches.back().quads += quads;
        continue;
      }
      span = own;
      stretches.push_back({weights, quads, first == 0,
                           !own.pairs_fit()              ? RunKind::Widened
                           : is_whole && own.is_narrow() ? RunKind::Narrow
                                                         : RunKind::Pairs});
    }
  }
  return stretches;
}

}  // namespace

void plan_pair_runs(const PairPanel& panel, PairRun* runs, uint8_t* orders) {
  const std::vector<Stretch> stretches = stretches_of(panel);
  const auto is_usual = [&](RunKind kind) {
    int64_t quads = 0;
    for (const Stretch& stretch : stretches) quads += stretch.kind == kind ? stretch.quads : 0;
    return 4 * quads > 3 * panel.segments * panel.quads;
  };
  // Each change of kind costs more than one narrow window saves.
  const bool is_mostly_narrow = is_usual(RunKind::Narrow);
  const bool is_mostly_shuffled = is_usual(RunKind::Widened);
  PairRun* last = nullptr;
  for (const Stretch& stretch : stretches) {
    RunKind kind = stretch.kind == RunKind::Narrow && !is_mostly_narrow ? RunKind::Pairs : stretch.kind;
    if ((kind == RunKind::Widened || is_mostly_shuffled) && stretch.quads == PairRun::kWindowQuads &&
        Matchmaker(stretch.weights, panel.columns).reorder(orders)) {
      kind = RunKind::Shuffled;
      orders += PairRun::kWindowBytes / 2;
    }
    const auto span = static_cast<uint8_t>(kind == RunKind::Narrow ? stretch.quads : 0);
    if (stretch.starts_segment || last->kind != kind || last->span_quads != span ||
        last->quads + stretch.quads > PairRun::kMostQuads) {
      last = runs++;
      *last = {kind, 0, span};
    }
    last->quads = static_cast<uint8_t>(last->quads + stretch.quads);
  }
}

}  // namespace skewline::cpu
