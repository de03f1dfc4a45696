#include "session/training/step_runner.h"

namespace skewline::train {

StepRunner::StepRunner(const StepPlan& plan, Crew& crew, std::vector<Tensor> resident,
                       int64_t most_micro_batches)
    : passes_(plan.passes), crew_(crew), programs_(plan, crew, std::move(resident)) {
  if (crew.ranks()) return;
  std::vector<Pipeline::Lane> lanes;
  for (const DeviceSpec& spec : crew.devices())
    lanes.push_back({spec.threads == std::ssize(spec.cores) ? std::vector{spec.cores.front()} : spec.cores});
  // A lane takes its latest turn first. With one place before each turn, no more micro-batches can be between
  // the two turns of a stage than `stash_depth` says.
  std::vector<Pipeline::Stage> turns;
  for (int turn = 0; turn < passes_.turns(); ++turn) {
    turns.push_back({crew.device_of(passes_.stage_of_turn(turn)),
                     std::bind_front(&TurnPrograms::run, &programs_, turn),
                     static_cast<size_t>(turn == 0 ? most_micro_batches : 1)});
  }
  pipeline_.emplace(std::move(lanes), std::vector<std::vector<Pipeline::Stage>>(1, turns), trace_);
}

void StepRunner::run(std::vector<Values>& micro_batches) {
  for (Values& values : micro_batches) values.resize(programs_.place_count());
  pipeline_ ? run_on_lanes(micro_batches) : run_on_rank(micro_batches);
  for (Device& device : programs_.devices()) device.pool().park();
}

void StepRunner::run_on_lanes(std::vector<Values>& micro_batches) {
  std::vector<std::future<Values>> results;
  for (Values& values : micro_batches) results.push_back(pipeline_->submit(std::move(values)));
  // The last first, so that this thread sleeps through the others.
  for (size_t index = results.size(); index-- > 0;) results[index].wait();
  for (size_t index = 0; index < results.size(); ++index) micro_batches[index] = results[index].get();
}

// A rank has one stage and so one lane, whose order can be fixed: it runs as many forward turns ahead as
// there are stages after it.
void StepRunner::run_on_rank(std::vector<Values>& micro_batches) {
  const int stage = crew_.rank() % passes_.stages;
  const int64_t lead = passes_.stages - 1 - stage;
  const int64_t count = std::ssize(micro_batches);
  std::exception_ptr failure;
  for (int64_t next = 0; next < count + lead; ++next) {
    if (next < count) take_turn(stage, micro_batches[next], failure);
    if (lead > 0 && next >= lead)
      take_turn(passes_.backward_turn(stage), micro_batches[next - lead], failure);
  }
  if (failure) std::rethrow_exception(failure);
}

// After a failure the parcels still come and go, so that no rank waits for ever and none is left over.
void StepRunner::take_turn(int turn, Values& values, std::exception_ptr& failure) {
  Ranks& ranks = *crew_.ranks();
  for (const TurnPrograms::Crossing& crossing : programs_.crossings()) {
    if (crossing.to_turn != turn) continue;
    Parcel parcel = ranks.receive(crew_.rank_of(crew_.replica(), passes_.stage_of_turn(crossing.from_turn)),
                                  Crew::kFirstTurnChannel + crossing.from_turn);
    if (!failure) failure = parcel.failure;
    for (size_t index = 0; index < parcel.values.size(); ++index)
      values[crossing.places.at(index)] = std::move(parcel.values[index]);
  }
  try {
    if (!failure) programs_.run(turn, values);
  } catch (...) {
    failure = std::current_exception();
  }
  for (const TurnPrograms::Crossing& crossing : programs_.crossings()) {
    if (crossing.from_turn != turn) continue;
    Parcel parcel{.failure = failure};
    for (size_t index = 0; index < crossing.places.size() && !failure; ++index)
      parcel.values.push_back(values[crossing.places[index]]);
    ranks.send(crew_.rank_of(crew_.replica(), crossing.to_stage), Crew::kFirstTurnChannel + turn,
               std::move(parcel));
  }
  programs_.release_sent(turn, values);
}

}  // namespace skewline::train
