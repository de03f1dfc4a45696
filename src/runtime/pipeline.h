#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "runtime/ring.h"
#include "skewline/tensor.h"

namespace skewline {

/// Stages that requests pass through in order, joined by bounded rings. Each stage belongs to a lane, which
/// is a thread. There is no common beat: a lane takes its earliest request that can move, and otherwise
/// sleeps.
class Pipeline {
 public:
  /// What a request carries. Values that skip a stage simply ride along.
  using Values = std::vector<Datum>;

  struct Lane {
    /// The cores that its thread stays on. Empty if it is free to move.
    std::vector<int> cores{};
  };

  struct Stage {
    size_t lane;
    std::function<void(Values&)> work;
    /// How many requests may wait for it. With two, the stage before can finish one while this starts
    /// another.
    size_t depth = 2;
  };

  Pipeline(std::vector<Lane> lanes, std::vector<Stage> stages);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  /// Waits only for the steps that are running. The other requests fail.
  ~Pipeline();

  /// Waits while the first ring is full. A request whose work throws skips the stages after it.
  std::future<Values> submit(Values values);

  /// The same as waiting for `submit`. Where no lane is tied to cores, the caller's thread does the work.
  Values run(Values values);

 private:
  struct Request {
    Values values;
    std::promise<Values> result;
  };

  struct LaneState {
    Lane lane;
    /// Held while a stage of this lane works.
    std::mutex busy{};
    std::condition_variable has_work{};
    std::thread thread{};
  };

  void serve(size_t lane);
  std::optional<size_t> next_stage(size_t lane) const;
  bool advance(size_t stage, Request& request);
  void stop();

  std::vector<Stage> stages_;
  std::deque<LaneState> lanes_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  /// The requests that wait for each stage.
  std::vector<Ring<std::optional<Request>>> rings_;
  bool stopping_ = false;
};

}  // namespace skewline
