#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/trace.h"
#include "device/thread.h"
#include "planner/timetable.h"
#include "runtime/request.h"
#include "runtime/waiting.h"

namespace skewline {

/// Runs a timetable, with a thread for each lane. Every step takes the iterations in order. It is ready when
/// the steps before it have ended and its buffers have room, and a lane takes the ready step that the
/// schedule puts first. There is no common beat, so a lone request never waits for a later one.
class Executor {
 public:
  /// What the steps do.
  class Work {
   public:
    virtual ~Work() = default;
    /// Gets the requests that have failed too. What it throws fails them all.
    virtual void run(size_t replica, size_t step, int64_t iteration, Iteration& requests) = 0;
    /// Forgets all that the unfinished requests did, before those start again. No step is running.
    virtual void rewind() {}
  };

  /// All three must outlive it.
  Executor(const Timetable& timetable, Work& work, Trace& trace);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() { close(); }

  /// Waits while the entrance is full. The request goes to the first replica that is free. One that comes
  /// with a `failure` still passes all steps.
  std::future<Values> submit(Values values, int64_t number = 0, const std::exception_ptr& failure = {});

  /// The same as waiting for `submit`, but that it may overtake other requests: where lanes would gain
  /// nothing, the caller's thread does the work.
  Values run(Values values, int64_t number = 0);

  bool is_idle() const { return unfinished_ == 0; }

  /// Waits only for the steps that are running. The other requests fail, as do all later ones.
  void close();

 private:
  /// A step's edges, without those to the caller's steps.
  struct Edges {
    std::vector<size_t> earlier_steps;
    std::vector<size_t> written_buffers;
    std::vector<size_t> read_buffers;
    /// Its end may make a step of these lanes ready.
    std::vector<size_t> woken_lanes;
  };
  struct LaneState {
    const Lane& lane;
    size_t replica;
    std::vector<size_t> steps{};
    /// It is held while a step of this lane works, on whichever thread.
    std::mutex busy{};
    std::condition_variable has_work{};
    Waiter waiter{};
    std::optional<Thread> thread{};
  };
  struct Replica {
    std::vector<LaneState*> lanes;
    /// By step, the iterations that it has ended.
    std::vector<int64_t> ended;
    /// By buffer, the places that are free.
    std::vector<size_t> room;
    /// These are under way, and follow the `retired` ones.
    std::deque<Iteration> iterations{};
    int64_t retired = 0;

    int64_t admitted() const { return retired + std::ssize(iterations); }
  };

  size_t final_step() const { return timetable_.steps.size() - 2; }
  std::vector<size_t> depths() const;
  void connect_steps();
  bool gains_from_lanes() const;
  bool is_ready(const Replica& replica, size_t step) const;
  std::optional<size_t> first_ready_step(const LaneState& lane) const;
  std::optional<size_t> await_step(LaneState& lane, std::unique_lock<std::mutex>& lock);
  void admit(Replica& replica);
  void work(size_t replica, size_t step, int64_t iteration, Iteration& requests);
  bool deliver(Iteration& requests);
  void replay(Replica& replica, std::unique_lock<std::mutex>& lock);
  void take_step(const LaneState& lane, size_t step, std::unique_lock<std::mutex>& lock);
  void serve(LaneState& lane);

  const Timetable& timetable_;
  Work& work_;
  Trace& trace_;
  const size_t queue_depth_ = timetable_.queue_depth();
  std::vector<Edges> edges_;
  std::deque<LaneState> lanes_;
  /// These have a step that takes requests from the entrance.
  std::vector<LaneState*> entrance_lanes_;
  bool runs_on_caller_ = false;

  std::mutex mutex_;
  std::list<Request> queue_;
  /// Delivered requests are used again, since it is slow to free on one thread what another allocated.
  std::list<Request> spare_;
  std::deque<Replica> replicas_;
  int running_steps_ = 0;
  bool is_replaying_ = false;
  std::condition_variable has_room_;
  Waiter submitters_;
  std::condition_variable has_drained_;
  std::atomic<int64_t> unfinished_ = 0;
  std::atomic<bool> is_closed_ = false;
  std::once_flag closing_;
};

}  // namespace skewline
