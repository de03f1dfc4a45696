#include "runtime/pipeline.h"

#include <algorithm>

#include "base/cores.h"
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
  Request request{std::move(values), number};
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
  for (const Step& step : steps_) work(step, values, number);
  return values;
}

// Requests never overtake, so the earliest is at the latest stage.
const Pipeline::Step* Pipeline::next_step(const LaneState& lane) {
  const auto ready = std::find_if(lane.steps.rbegin(), lane.steps.rend(), [](const Step* step) {
    return !step->source->ring.empty() && !(step->target && step->target->ring.full());
  });
  return ready == lane.steps.rend() ? nullptr : *ready;
}

void Pipeline::work(const Step& step, Values& values, int64_t number) {
  LaneState& lane = lanes_[step.stage.lane];
  const std::scoped_lock lock(lane.busy);
  if (is_closed_) throw Error(kClosed);
  trace_.time(lane.lane.name, step.stage.name, number, [&] { step.stage.work(values); });
}

/// Returns whether the request goes on to another stage.
bool Pipeline::advance(const Step& step, Request& request) {
  try {
    work(step, request.values, request.number);
    if (step.target) return true;
    request.result.set_value(std::move(request.values));
  } catch (...) {
    request.values.clear();
    request.result.set_exception(std::current_exception());
  }
  --unfinished_;
  return false;
}

void Pipeline::serve(LaneState& lane) {
  pin_this_thread(lane.lane.cores);
  std::unique_lock lock(mutex_);
  while (true) {
    const Step* step = nullptr;
    await(lane.has_work, lock, [&] { return is_closed_ || (step = next_step(lane)); });
    if (is_closed_) return;
    std::optional<Request> request = step->source->ring.pop();
    lock.unlock();
    step->source->writer->notify_one();

    if (!advance(*step, *request)) request.reset();
    lock.lock();
    if (!request) continue;
    // Only this lane fills that ring, so the room that it saw is still there.
    step->target->ring.push(std::move(request));
    step->target->readers.front()->notify_one();
  }
}

}  // namespace skewline
