#pragma once

#include <vector>

#include "schedule/unroll_model.h"

namespace skewline {

/// When each operation of a loop runs. The unroller writes it as a graph, and the planner as a timetable.
class Schedule {
 public:
  enum class Region : uint8_t { Prologue, Loop, Epilogue };

  struct Instance {
    int operation;
    /// Apparent: from 0 to the unroll factor, as if the loop made one trip.
    int iteration;
    int position;
  };

  /// Throws, naming the edge, if a dependency, carried or not, runs against the order.
  Schedule(const LoopBody& body, const UnrollModel& model);
  /// The same for a caller who knows each operation's class.
  Schedule(LoopBody body, std::vector<OpClass> classes, const UnrollModel& model);

  const LoopBody& body() const { return body_; }
  int unroll_factor() const { return unroll_factor_; }
  /// Its iterations before the loop.
  int skew(int operation) const { return skews_[operation]; }
  /// How many trips after a value is made the edge's end reads it, which is how many slots it needs.
  int lag(const LoopBody::Edge& edge) const {
    return skews_[edge.from] - skews_[edge.to] + (edge.is_carried ? 1 : 0);
  }
  /// In the order in which they run.
  const std::vector<Instance>& instances(Region region) const {
    return regions_[static_cast<size_t>(region)];
  }

 private:
  UnrollModel::Slot slot_of(int operation) const;
  void check_edges(const UnrollModel& model) const;

  LoopBody body_;
  int unroll_factor_;
  std::vector<OpClass> classes_;
  std::vector<int> skews_;
  std::vector<std::vector<Instance>> regions_{3};
};

}  // namespace skewline
