#include "training/step_runner.h"

#include "training/alternation.h"

namespace skewline::train {

StepRunner::StepRunner(const StepPlan& plan, Crew& crew, std::vector<Tensor> resident)
    : passes_(plan.passes), crew_(crew), programs_(plan, crew, std::move(resident)) {
  if (crew.ranks()) return;
  std::vector<Pipeline::Lane> lanes;
  for (const DeviceSpec& spec : crew.devices())
    lanes.push_back({spec.threads == std::ssize(spec.cores) ? std::vector{spec.cores.front()} : spec.cores});
  const auto work = std::bind_front(&StepRunner::attempt_turn, this);
  pipeline_.emplace(std::move(lanes),
                    std::vector(1, alternating_turns(passes_, crew.device_of_stage(), work)), trace_);
}

void StepRunner::run(std::vector<Values>& micro_batches) {
  for (Values& values : micro_batches) values.resize(programs_.place_count());
  pipeline_ ? run_on_lanes(micro_batches) : run_on_rank(micro_batches);
  for (Device& device : programs_.devices()) device.pool().park();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void StepRunner::run_on_lanes(std::vector<Values>& micro_batches) {
  std::vector<std::future<Values>> results;
  for (Values& values : micro_batches) results.push_back(pipeline_->submit(std::move(values)));
  // They end in order, and this thread sleeps through all but the last.
  if (!results.empty()) results.back().wait();
  for (size_t index = 0; index < results.size(); ++index) micro_batches[index] = results[index].get();
}

// After a failure the micro-batches still take all their turns, so that every stash is emptied.
void StepRunner::attempt_turn(int turn, Values& values) try {
  std::unique_lock lock(failure_mutex_);
  if (failure_) return;
  lock.unlock();
  programs_.run(turn, values);
} catch (...) {
  const std::scoped_lock lock(failure_mutex_);
  if (!failure_) failure_ = std::current_exception();
}

// A rank has one stage and so one lane, whose order can be fixed: it runs as many forward turns ahead as
// there are stages after it.
void StepRunner::run_on_rank(std::vector<Values>& micro_batches) {
  const int stage = crew_.rank() % passes_.stages;
  const int64_t lead = passes_.stash_depth(stage) - 1;
  const int64_t count = std::ssize(micro_batches);
  for (int64_t next = 0; next < count + lead; ++next) {
    if (next < count) take_turn_on_rank(stage, micro_batches[next]);
    if (lead > 0 && next >= lead) take_turn_on_rank(passes_.backward_turn(stage), micro_batches[next - lead]);
  }
}

// After a failure the parcels still come and go, so that no rank waits for ever and none is left over.
void StepRunner::take_turn_on_rank(int turn, Values& values) {
  Ranks& ranks = *crew_.ranks();
  for (const TurnPrograms::Crossing& crossing : programs_.crossings()) {
    if (crossing.to_turn != turn) continue;
    Parcel parcel = ranks.receive(crew_.rank_of(crew_.replica(), passes_.stage_of_turn(crossing.from_turn)),
                                  Crew::kFirstTurnChannel + crossing.from_turn);
    if (!failure_) failure_ = parcel.failure;
    for (size_t index = 0; index < parcel.values.size(); ++index)
      values[crossing.places.at(index)] = std::move(parcel.values[index]);
  }
  attempt_turn(turn, values);
  for (const TurnPrograms::Crossing& crossing : programs_.crossings()) {
    if (crossing.from_turn != turn) continue;
    Parcel parcel{.failure = failure_};
    for (size_t index = 0; index < crossing.places.size() && !failure_; ++index)
      parcel.values.push_back(values[crossing.places[index]]);
    ranks.send(crew_.rank_of(crew_.replica(), crossing.to_stage), Crew::kFirstTurnChannel + turn,
               std::move(parcel));
  }
  programs_.release_sent(turn, values);
}

}  // namespace skewline::train
