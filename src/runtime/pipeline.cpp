#include "runtime/pipeline.h"

#include "base/cores.h"
#include "skewline/error.h"

namespace skewline {

Pipeline::Pipeline(std::vector<Lane> lanes, std::vector<Stage> stages) : stages_(std::move(stages)) {
  for (const Stage& stage : stages_) rings_.emplace_back(stage.depth);
  for (Lane& lane : lanes) lanes_.emplace_back(std::move(lane));
  try {
    for (size_t lane = 0; lane < lanes_.size(); ++lane)
      lanes_[lane].thread = std::thread(&Pipeline::serve, this, lane);
  } catch (...) {
    stop();
    throw;
  }
}

Pipeline::~Pipeline() {
  stop();
  for (auto& ring : rings_) {
    while (!ring.empty())
      ring.pop()->result.set_exception(std::make_exception_ptr(Error("the session was closed")));
  }
}

void Pipeline::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  for (LaneState& lane : lanes_) lane.has_work.notify_one();
  for (LaneState& lane : lanes_) {
    if (lane.thread.joinable()) lane.thread.join();
  }
}

std::future<Pipeline::Values> Pipeline::submit(Values values) {
  Request request{std::move(values), {}};
  std::future<Values> result = request.result.get_future();
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, [&] { return !rings_.front().full(); });
  rings_.front().push(std::move(request));
  lock.unlock();
  lanes_[stages_.front().lane].has_work.notify_one();
  return result;
}

Pipeline::Values Pipeline::run(Values values) {
  if (std::ranges::any_of(lanes_, [](const LaneState& state) { return !state.lane.cores.empty(); }))
    return submit(std::move(values)).get();
  for (const Stage& stage : stages_) {
    const std::scoped_lock lock(lanes_[stage.lane].busy);
    stage.work(values);
  }
  return values;
}

// Requests never overtake, so the earliest is at the latest stage.
std::optional<size_t> Pipeline::next_stage(size_t lane) const {
  for (size_t stage = stages_.size(); stage-- > 0;) {
    const bool has_way_out = stage + 1 == stages_.size() || !rings_[stage + 1].full();
    if (stages_[stage].lane == lane && !rings_[stage].empty() && has_way_out) return stage;
  }
  return std::nullopt;
}

/// Returns whether the request goes on to another stage.
bool Pipeline::advance(size_t stage, Request& request) {
  try {
    const std::scoped_lock lock(lanes_[stages_[stage].lane].busy);
    stages_[stage].work(request.values);
  } catch (...) {
    request.values.clear();
    request.result.set_exception(std::current_exception());
    return false;
  }
  if (stage + 1 < stages_.size()) return true;
  request.result.set_value(std::move(request.values));
  return false;
}

void Pipeline::serve(size_t lane) {
  pin_this_thread(lanes_[lane].lane.cores);
  std::unique_lock lock(mutex_);
  while (true) {
    std::optional<size_t> stage;
    lanes_[lane].has_work.wait(lock, [&] { return stopping_ || (stage = next_stage(lane)); });
    if (stopping_) return;
    std::optional<Request> request = rings_[*stage].pop();
    lock.unlock();
    (*stage == 0 ? has_room_ : lanes_[stages_[*stage - 1].lane].has_work).notify_one();

    const bool goes_on = advance(*stage, *request);
    lock.lock();
    if (!goes_on) continue;
    // Only this lane fills that ring, so the room that it saw is still there.
    rings_[*stage + 1].push(std::move(request));
    lanes_[stages_[*stage + 1].lane].has_work.notify_one();
  }
}

}  // namespace skewline
