#include "runtime/executor.h"

#include <algorithm>

#include "device/cores.h"
#include "skewline/error.h"

namespace skewline {
namespace {

constexpr const char* kClosed = "the session was closed";

template <class T>
void add_once(std::vector<T>& items, T item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

}  // namespace

Executor::Executor(const Timetable& timetable, Work& work, Trace& trace)
    : timetable_(timetable), work_(work), trace_(trace), edges_(timetable.steps.size()) {
  for (const std::vector<Lane>& lanes : timetable.lanes) {
    Replica& replica =
        replicas_.emplace_back(std::vector<LaneState*>(), std::vector<int64_t>(edges_.size()), depths());
    for (const Lane& lane : lanes) replica.lanes.push_back(&lanes_.emplace_back(lane, replicas_.size() - 1));
    for (size_t step = 1; step <= final_step(); ++step)
      replica.lanes[timetable.steps[step].lane]->steps.push_back(step);
  }
  connect_steps();
  runs_on_caller_ = !gains_from_lanes();
  try {
    for (LaneState& lane : lanes_) lane.thread.emplace([this, &lane] { serve(lane); });
  } catch (...) {
    close();
    throw;
  }
}

std::vector<size_t> Executor::depths() const {
  std::vector<size_t> depths;
  for (const StepBuffer& buffer : timetable_.buffers) depths.push_back(buffer.depth);
  return depths;
}

void Executor::connect_steps() {
  const auto lane_of = [&](size_t step) { return timetable_.steps[step].lane; };
  for (const StepEdge& edge : timetable_.edges) {
    if (edge.from == 0) {
      for (Replica& replica : replicas_) add_once(entrance_lanes_, replica.lanes[lane_of(edge.to)]);
    }
    if (edge.from == 0 || edge.to > final_step()) continue;
    edges_[edge.to].earlier_steps.push_back(edge.from);
    if (edge.buffer) {
      edges_[edge.from].written_buffers.push_back(*edge.buffer);
      edges_[edge.to].read_buffers.push_back(*edge.buffer);
    }
    if (lane_of(edge.from) == lane_of(edge.to)) continue;
    add_once(edges_[edge.from].woken_lanes, lane_of(edge.to));
    if (edge.buffer) add_once(edges_[edge.to].woken_lanes, lane_of(edge.from));
  }
}

/// Whether a lone request does: by its cores, by steps that overlap, or by its place among other requests.
bool Executor::gains_from_lanes() const {
  for (size_t step = 2; step <= final_step(); ++step) {
    if (std::ranges::count(edges_[step].earlier_steps, step - 1) == 0) return true;
  }
  return replicas_.size() > 1 || timetable_.group > 1 || timetable_.is_speculative ||
         std::ranges::any_of(lanes_, [](const LaneState& state) { return !state.lane.cores.empty(); });
}

void Executor::close() {
  std::call_once(closing_, [&] {
    {
      const std::scoped_lock lock(mutex_);
      is_closed_ = true;
    }
    has_room_.notify_all();
    for (LaneState& lane : lanes_) lane.has_work.notify_one();
    for (LaneState& lane : lanes_) {
      lane.thread.reset();
      // A caller may be running a step of this lane.
      const std::scoped_lock has_ended(lane.busy);
    }
    Iteration left;
    for (Replica& replica : replicas_) {
      for (Iteration& iteration : replica.iterations) left.splice(left.end(), iteration);
    }
    left.splice(left.end(), queue_);
    for (Request& request : left) request.fail(std::make_exception_ptr(Error(kClosed)));
    deliver(left);
  });
}

std::future<Values> Executor::submit(Values values, int64_t number, const std::exception_ptr& failure) {
  std::promise<Values> promise;
  std::future<Values> result = promise.get_future();
  Values given = timetable_.is_speculative ? values : Values();

  std::unique_lock lock(mutex_);
  submitters_.wait(has_room_, lock, [&] { return is_closed_ || queue_.size() < queue_depth_; });
  if (is_closed_) throw Error(kClosed);
  if (spare_.empty()) spare_.emplace_back(Values(), 0);
  queue_.splice(queue_.end(), spare_, spare_.begin());
  Request& request = queue_.back();
  request.values = std::move(values);
  request.number = number;
  request.given_ = std::move(given);
  request.result_ = std::move(promise);
  request.fail(failure);
  ++unfinished_;
  lock.unlock();
  for (LaneState* lane : entrance_lanes_) lane->has_work.notify_one();
  return result;
}

Values Executor::run(Values values, int64_t number) {
  if (!runs_on_caller_) return submit(std::move(values), number).get();
  Iteration alone;
  Request& request = alone.emplace_back(std::move(values), number);
  for (size_t step = 1; step <= final_step() && !request.has_failed(); ++step) work(0, step, 0, alone);
  if (request.has_failed()) std::rethrow_exception(request.failure());
  return std::move(request.values);
}

bool Executor::is_ready(const Replica& replica, size_t step) const {
  const int64_t next = replica.ended[step];
  const auto has_ended = [&](size_t earlier) { return replica.ended[earlier] > next; };
  const auto has_room = [&](size_t buffer) { return replica.room[buffer] > 0; };
  return (next < replica.admitted() || !queue_.empty()) &&
         std::ranges::all_of(edges_[step].earlier_steps, has_ended) &&
         std::ranges::all_of(edges_[step].written_buffers, has_room);
}

std::optional<size_t> Executor::first_ready_step(const LaneState& lane) const {
  if (is_replaying_) return std::nullopt;
  const Replica& replica = replicas_[lane.replica];
  // This is the order of the unrolled loop: by trip, by position, and then by iteration.
  const auto priority = [&](size_t index) {
    const Step& step = timetable_.steps[index];
    return std::tuple(replica.ended[index] - step.skew, step.position, replica.ended[index]);
  };
  std::optional<size_t> first;
  for (const size_t step : lane.steps) {
    if (is_ready(replica, step) && (!first || priority(step) < priority(*first))) first = step;
  }
  return first;
}

/// Gives nothing once the executor is closed.
std::optional<size_t> Executor::await_step(LaneState& lane, std::unique_lock<std::mutex>& lock) {
  // The rest of a burst is worth this wait, beside a cost that is worth sharing.
  constexpr std::chrono::milliseconds kLinger(2);
  const Replica& replica = replicas_[lane.replica];
  // A core that sleeps between the requests of a stream wakes late, and in a virtual machine often as the
  // sibling of another lane's.
  const auto stays_awake = [&] { return !lane.lane.cores.empty() && !is_idle(); };
  for (size_t queued_before = 0;; lane.has_work.wait_for(lock, kLinger)) {
    std::optional<size_t> step;
    lane.waiter.wait(
        lane.has_work, lock, [&] { return is_closed_ || (step = first_ready_step(lane)); }, stays_awake);
    if (!step || replica.ended[*step] < replica.admitted() || queue_.size() >= timetable_.group ||
        std::exchange(queued_before, queue_.size()) == queue_.size())
      return step;
  }
}

void Executor::admit(Replica& replica) {
  const auto count = static_cast<std::ptrdiff_t>(std::min(queue_.size(), timetable_.group));
  Iteration& iteration = replica.iterations.emplace_back();
  iteration.splice(iteration.end(), queue_, queue_.begin(), std::next(queue_.begin(), count));
}

void Executor::work(size_t replica, size_t step, int64_t iteration, Iteration& requests) try {
  LaneState& lane = *replicas_[replica].lanes[timetable_.steps[step].lane];
  const std::scoped_lock lock(lane.busy);
  // A lane does not start a step once the executor is closed, but a caller may come at any time.
  if (is_closed_ && !requests.front().result_) throw Error(kClosed);
  trace_.time(lane.lane.name, timetable_.steps[step].name, requests.front().number,
              [&] { work_.run(replica, step, iteration, requests); });
} catch (...) {
  for (Request& request : requests) request.fail(std::current_exception());
}

/// Returns whether all succeeded.
bool Executor::deliver(Iteration& requests) {
  bool have_succeeded = true;
  for (Request& request : requests) {
    // The caller may free what its inputs view as soon as it has the result.
    request.given_.clear();
    if (request.has_failed()) {
      have_succeeded = false;
      request.has_failed_.store(false, std::memory_order_relaxed);
      request.values.clear();
      request.result_->set_exception(std::exchange(request.failure_, nullptr));
    } else {
      request.result_->set_value(std::move(request.values));
    }
    request.result_.reset();
    --unfinished_;
  }
  return have_succeeded;
}

/// Starts the iterations behind a failed one again, since they built on what it left.
void Executor::replay(Replica& replica, std::unique_lock<std::mutex>& lock) {
  is_replaying_ = true;
  has_drained_.wait(lock, [&] { return running_steps_ == 0; });
  work_.rewind();
  for (Iteration& iteration : replica.iterations) {
    for (Request& request : iteration) {
      request.values = request.given_;
      request.failure_ = nullptr;
      request.has_failed_ = false;
    }
  }
  std::ranges::fill(replica.ended, replica.retired);
  replica.room = depths();
  is_replaying_ = false;
  for (LaneState* lane : replica.lanes) lane->has_work.notify_one();
}

void Executor::take_step(const LaneState& lane, size_t step, std::unique_lock<std::mutex>& lock) {
  Replica& replica = replicas_[lane.replica];
  const Edges& edges = edges_[step];
  const int64_t iteration = replica.ended[step];
  const bool is_new = iteration == replica.admitted();
  if (is_new) admit(replica);
  Iteration& requests = replica.iterations[iteration - replica.retired];
  for (const size_t buffer : edges.written_buffers) --replica.room[buffer];
  ++running_steps_;
  lock.unlock();

  if (is_new) requests.size() > 1 ? has_room_.notify_all() : has_room_.notify_one();
  work(lane.replica, step, iteration, requests);
  const bool has_failure = step == final_step() && !deliver(requests);

  lock.lock();
  ++replica.ended[step];
  for (const size_t buffer : edges.read_buffers) ++replica.room[buffer];
  if (--running_steps_ == 0 && is_replaying_) has_drained_.notify_one();
  for (const size_t other : edges.woken_lanes) replica.lanes[other]->has_work.notify_one();
  if (step != final_step()) return;
  spare_.splice(spare_.begin(), requests);
  replica.iterations.pop_front();
  ++replica.retired;
  if (has_failure && timetable_.is_speculative) replay(replica, lock);
}

void Executor::serve(LaneState& lane) {
  pin_this_thread(lane.lane.cores);
  if (!lane.lane.cores.empty()) let_brief_threads_go_first();
  std::unique_lock lock(mutex_);
  while (const std::optional<size_t> step = await_step(lane, lock)) take_step(lane, *step, lock);
}

}  // namespace skewline
