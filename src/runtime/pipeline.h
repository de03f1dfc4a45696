#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/trace.h"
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
    std::string name{};
  };

  struct Job {
    Values values;
    std::exception_ptr failure{};
  };

  struct Stage {
    size_t lane;
    std::function<void(Values&)> work;
    /// How many requests may wait for it.
    size_t depth = 2;
    std::string name{};
    /// In place of `work`, where requests share a cost: it takes up to `group` of them at once.
    std::function<void(std::span<Job>)> work_together{};
    size_t group = 1;
    /// Holds its requests back while false. Only the work of its own lane may change the answer.
    std::function<bool()> may_start{};
  };

  /// Each replica is a list of stages. A request goes to the first replica that is free.
  Pipeline(std::vector<Lane> lanes, std::vector<std::vector<Stage>> replicas, Trace& trace);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() { close(); }

  /// Waits while the first ring is full. A request whose work throws skips the stages after it. `number` is
  /// for the trace.
  std::future<Values> submit(Values values, int64_t number = 0);

  /// The same as waiting for `submit`, but that it may overtake other requests: where there is one replica
  /// and no lane is tied to cores, the caller's thread does the work.
  Values run(Values values, int64_t number = 0);

  bool is_idle() const { return unfinished_ == 0; }

  /// Waits only for the steps that are running. The other requests fail, as do all later ones.
  void close();

 private:
  struct Request {
    Job job;
    int64_t number;
    std::promise<Values> result{};
  };
  struct Queue {
    Ring<std::optional<Request>> ring;
    /// Those who wait for a request in it, and the one who waits for room.
    std::vector<std::condition_variable*> readers{};
    std::condition_variable* writer = nullptr;
  };
  struct Step {
    Stage stage;
    Queue* source;
    /// Null after a replica's last stage.
    Queue* target = nullptr;
  };
  struct LaneState {
    Lane lane;
    std::vector<const Step*> steps{};
    /// Held while a stage of this lane works.
    std::mutex busy{};
    std::condition_variable has_work{};
    std::thread thread{};
  };

  void serve(LaneState& lane);
  static const Step* next_step(const LaneState& lane);
  void take_requests(const Step& step, std::vector<Request>& taken, std::unique_lock<std::mutex>& lock);
  void work(const Step& step, std::span<Job> jobs, int64_t number);
  void advance(const Step& step, std::vector<Request>& requests, std::vector<Job>& jobs);

  Trace& trace_;
  std::deque<Step> steps_;
  std::deque<LaneState> lanes_;
  bool runs_on_caller_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  /// The first is for the first stages of all replicas.
  std::deque<Queue> queues_;
  std::atomic<int64_t> unfinished_ = 0;
  std::atomic<bool> is_closed_ = false;
  std::once_flag closing_;
};

}  // namespace skewline
