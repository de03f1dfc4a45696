#pragma once

#include <string>
#include <vector>

#include "schedule/unroll_model.h"

namespace skewline {

/// When each operation of a loop runs. The unroller writes it as a graph, and the runtime's lanes follow it.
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
  Schedule(LoopBody body, const UnrollModel& model);

  const LoopBody& body() const { return body_; }
  int unroll_factor() const { return unroll_factor_; }
  OpClass class_of(int operation) const { return classes_[operation]; }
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
  void check_edges(const UnrollModel& model) const;

  LoopBody body_;
  int unroll_factor_;
  std::vector<OpClass> classes_;
  std::vector<int> skews_;
  std::vector<std::vector<Instance>> regions_{3};
};

/// The schedule of a stream of requests: a load, some stages, a store, and the copies between them.
class StreamSchedule {
 public:
  StreamSchedule(int stages, bool overlaps_io);

  /// How many requests may wait for a stage: those in its slots, and one that is being handed over, since
  /// lanes keep no common beat.
  int depth_before(int stage) const { return schedule_.lag(entries_[stage]) + 1; }
  /// From the reader to the writer.
  int requests_in_flight() const;
  /// Steps against time. Each cell is the request that a step works on.
  std::string chart() const;

 private:
  LoopBody make_body(int stages, bool overlaps_io);

  /// The edge into each stage, and then that into the store.
  std::vector<LoopBody::Edge> entries_;
  Schedule schedule_;
};

}  // namespace skewline
