#pragma once

#include <atomic>
#include <unordered_map>

#include "backends/backend.h"
#include "partition/parts.h"

namespace skewline {

/// Times a stage's kernels on its first few requests, on the stage's own lane.
class StageTimer {
 public:
  /// Any thread may ask.
  bool wants_more() const { return requests_ < kRequests; }

  std::vector<Datum> run(Program& program, const Part& part, std::span<const Datum> inputs, Device& device);
  void end_request() { ++requests_; }

  /// As if on one thread. Only once it wants no more.
  std::unordered_map<const Node*, double> medians() const;

 private:
  static constexpr int kRequests = 9;

  std::atomic<int> requests_ = 0;
  std::unordered_map<const Node*, std::vector<double>> samples_;
};

}  // namespace skewline
