#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "partition/dataflow/dataflow.h"

namespace skewline {

/// What stages there are to fill.
struct StageLimits {
  /// One for each stage. A stage's load is its nodes' costs over its speed, plus the transfer of each tensor
  /// that leaves or enters it.
  std::vector<double> speeds;
  double max_weight_bytes = HUGE_VAL;
  bool may_be_empty = false;
};

/// Cuts the units of a dataflow, in a given order, into runs.
class ChainCutter {
 public:
  struct Cuts {
    /// By unit.
    std::vector<int> stages;
    double heaviest_load;
  };

  ChainCutter(const Dataflow& flow, const Units& units);

  /// The places in `order` at which runs end if each takes all the weights that fit. Empty if a unit alone is
  /// too large.
  std::vector<int> fill_greedily(const std::vector<int>& order, double max_weight_bytes) const;

  /// The cuts whose heaviest load is least, if that is at most `bound`. A long order is cut only at some
  /// hundred places, the narrowest of each stretch.
  std::optional<Cuts> cut(const std::vector<int>& order, const StageLimits& limits, double bound);

  /// Steps taken so far, for a budget that does not depend on the clock.
  int64_t work() const { return work_; }

 private:
  struct Read {
    int tensor;
    /// The block that makes it, or kNone for a weight.
    int source;
    bool is_last;
  };
  /// Units that no cut is tried between.
  struct Block {
    int end = 0;
    double cost = 0;
    double sent = 0;
    size_t end_of_reads = 0;
  };

  std::vector<int> choose_places(const std::vector<int>& order, const StageLimits& limits) const;
  void make_blocks(const std::vector<int>& order, const std::vector<int>& ends);

  const Dataflow& flow_;
  const Units& units_;
  std::vector<double> costs_;
  /// By unit: its weights, and what it takes from other units.
  std::vector<std::vector<int>> inputs_;
  std::vector<Block> blocks_;
  std::vector<Read> reads_;
  int64_t work_ = 0;
};

}  // namespace skewline
