#include "runtime/pipeline.h"

#include <algorithm>

#include "device/cores.h"
#include "runtime/waiting.h"
#include "skewline/error.h"

namespace skewline {
namespace {

constexpr const char* kClosed = "the session was closed";

}  // namespace

Pipeline::Pipeline(std::vector<Lane> lanes, std::vector<std::vector<Stage>> replicas, Trace& trace)
    : trace_(trace),
      runs_on_caller_(replicas.size() == 1 &&
                      std::ranges::all_of(lanes, [](const Lane& lane) { return lane.cores.empty(); })) {
  for (Lane& lane : lanes) lanes_.emplace_back(std::move(lane));
  const auto add_queue = [&](size_t depth, std::condition_variable& writer) {
    return &queues_.emplace_back(Ring<std::optional<Request>>(depth), std::vector<std::condition_variable*>(),
                                 &writer);
  };
  Queue* const entrance = add_queue(replicas.front().front().depth * replicas.size(), has_room_);
  for (std::vector<Stage>& stages : replicas) {
    Step* before = nullptr;
    for (Stage& stage : stages) {
      if (before) before->target = add_queue(stage.depth, lanes_[before->stage.lane].has_work);
      LaneState& lane = lanes_[stage.lane];
      before = &steps_.emplace_back(std::move(stage), before ? before->target : entrance);
      runs_on_caller_ = runs_on_caller_ && before->stage.group == 1;
      before->source->readers.push_back(&lane.has_work);
      lane.steps.push_back(before);
    }
  }
  try {
    for (LaneState& lane : lanes_) lane.thread = std::thread(&Pipeline::serve, this, std::ref(lane));
  } catch (...) {
    close();
    throw;
  }
}

void Pipeline::close() {
  std::call_once(closing_, [&] {
    {
      const std::scoped_lock lock(mutex_);
      is_closed_ = true;
    }
    has_room_.notify_all();
    for (LaneState& lane : lanes_) lane.has_work.notify_one();
    for (LaneState& lane : lanes_) {
      if (lane.thread.joinable()) lane.thread.join();
    }
    for (Queue& queue : queues_) {
      while (!queue.ring.empty())
        queue.ring.pop()->result.set_exception(std::make_exception_ptr(Error(kClosed)));
    }
  });
}

std::future<Pipeline::Values> Pipeline::submit(Values values, int64_t number) {
  Request request{{std::move(values)}, number};
  std::future<Values> result = request.result.get_future();
  Queue& entrance = queues_.front();
  std::unique_lock lock(mutex_);
  await(has_room_, lock, [&] { return is_closed_ || !entrance.ring.full(); });
  if (is_closed_) throw Error(kClosed);
  ++unfinished_;
  entrance.ring.push(std::move(request));
  lock.unlock();
  for (std::condition_variable* reader : entrance.readers) reader->notify_one();
  return result;
}

Pipeline::Values Pipeline::run(Values values, int64_t number) {
  if (!runs_on_caller_) return submit(std::move(values), number).get();
  Job job{std::move(values)};
  for (const Step& step : steps_) {
    work(step, {&job, 1}, number);
    if (job.failure) std::rethrow_exception(job.failure);
  }
  return std::move(job.values);
}

// Requests never overtake, so the earliest is at the latest stage.
const Pipeline::Step* Pipeline::next_step(const LaneState& lane) {
  const auto ready = std::find_if(lane.steps.rbegin(), lane.steps.rend(), [](const Step* step) {
    return !step->source->ring.empty() && !(step->target && step->target->ring.full()) &&
           (!step->stage.may_start || step->stage.may_start());
  });
  return ready == lane.steps.rend() ? nullptr : *ready;
}

void Pipeline::take_requests(const Step& step, std::vector<Request>& taken,
                             std::unique_lock<std::mutex>& lock) {
  // The rest of a burst is worth this wait, beside a cost that is worth sharing.
  constexpr std::chrono::milliseconds kLinger(2);
  // Only this lane fills the next ring, so the room that it sees stays.
  const size_t most = std::min(step.stage.group, step.target ? step.target->ring.room() : SIZE_MAX);
  const auto has_another = [&] { return !step.source->ring.empty(); };
  do {
    taken.push_back(*step.source->ring.pop());
    if (most > 1) step.source->writer->notify_one();
  } while (taken.size() < most && lanes_[step.stage.lane].has_work.wait_for(lock, kLinger, has_another));
}

void Pipeline::work(const Step& step, std::span<Job> jobs, int64_t number) try {
  LaneState& lane = lanes_[step.stage.lane];
  const std::scoped_lock lock(lane.busy);
  if (is_closed_) throw Error(kClosed);
  trace_.time(lane.lane.name, step.stage.name, number, [&] {
    step.stage.work_together ? step.stage.work_together(jobs) : step.stage.work(jobs.front().values);
  });
} catch (...) {
  for (Job& job : jobs) job.failure = std::current_exception();
}

/// Leaves the requests that go on to another stage.
void Pipeline::advance(const Step& step, std::vector<Request>& requests, std::vector<Job>& jobs) {
  for (Request& request : requests) jobs.push_back(std::move(request.job));
  work(step, jobs, requests.front().number);
  for (size_t index = 0; index < jobs.size(); ++index) requests[index].job = std::move(jobs[index]);
  jobs.clear();
  std::erase_if(requests, [&](Request& request) {
    if (step.target && !request.job.failure) return false;
    if (request.job.failure) {
      request.job.values.clear();
      request.result.set_exception(std::exchange(request.job.failure, nullptr));
    } else {
      request.result.set_value(std::move(request.job.values));
    }
    --unfinished_;
    return true;
  });
}

void Pipeline::serve(LaneState& lane) {
  pin_this_thread(lane.lane.cores);
  std::vector<Request> requests;
  std::vector<Job> jobs;
  std::unique_lock lock(mutex_);
  while (true) {
    const Step* step = nullptr;
    await(lane.has_work, lock, [&] { return is_closed_ || (step = next_step(lane)); });
    if (is_closed_) return;
    take_requests(*step, requests, lock);
    lock.unlock();
    step->source->writer->notify_one();

    advance(*step, requests, jobs);
    lock.lock();
    if (requests.empty()) continue;
    for (Request& request : requests) step->target->ring.push(std::move(request));
    requests.clear();
    step->target->readers.front()->notify_one();
  }
}

}  // namespace skewline
