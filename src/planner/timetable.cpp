#include "planner/timetable.h"

#include <algorithm>
#include <array>

#include "base/table.h"
#include "base/text.h"
#include "schedule/chart.h"
#include "schedule/schedule.h"

namespace skewline {

size_t Timetable::queue_depth() const {
  const auto entrance =
      std::ranges::find_if(edges, [](const StepEdge& edge) { return edge.from == 0 && edge.buffer; });
  // One place is that of the request which the reader is working on.
  return lanes.size() * std::max(buffers[entrance->buffer.value()].depth - 1, group);
}

size_t Timetable::requests_in_flight() const {
  size_t count = 0;
  for (const StepEdge& edge : edges) {
    if (edge.buffer && steps[edge.from].kind != Step::Kind::LoadWeights)
      count += buffers[*edge.buffer].depth - 1;
  }
  return count * group * lanes.size();
}

std::string Timetable::chart() const {
  constexpr int kWidestChart = 13;
  if (unroll_factor > kWidestChart) return "Each stage works on the request before its predecessor's.\n";
  std::vector<ChartRow> rows;
  for (const Step& step : steps) {
    if (step.lane == Step::kCallersLane) rows.push_back({step.name, step.skew});
    if (step.ends_stage) rows.push_back({text("stage {}", step.stage), step.skew});
  }
  return skewline::chart(rows, unroll_factor);
}

std::string Timetable::to_string() const {
  constexpr std::array kSpaces{"host", "device", "another rank"};
  Table of_steps({"step>", "name", "lane", "skew>", "position>", "after"});
  std::vector<std::vector<size_t>> earlier(steps.size());
  std::vector<std::vector<std::string>> ends(buffers.size());
  for (const StepEdge& edge : edges) {
    earlier[edge.to].push_back(edge.from);
    if (edge.buffer) ends[*edge.buffer].push_back(text("{} to {}", edge.from, edge.to));
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    of_steps.add({text("{}", index), step.name,
                  step.lane == Step::kCallersLane ? "the caller's" : lanes.front()[step.lane].name,
                  text("{}", step.skew), text("{}", step.position), join(earlier[index])});
  }
  Table of_buffers({"buffer", "depth>", "memory", "steps"});
  for (size_t index = 0; index < buffers.size(); ++index) {
    const StepBuffer& buffer = buffers[index];
    of_buffers.add({buffer.name, text("{}", buffer.depth), kSpaces.at(static_cast<size_t>(buffer.space)),
                    join(ends[index])});
  }
  return of_steps.to_string() + "\n" + of_buffers.to_string();
}

size_t TimetableBuilder::add(Step step, UnrollModel::Slot slot) {
  timetable_.steps.push_back(std::move(step));
  slots_.push_back(slot);
  return slots_.size() - 1;
}

size_t TimetableBuilder::add(StepBuffer buffer) {
  timetable_.buffers.push_back(std::move(buffer));
  return timetable_.buffers.size() - 1;
}

void TimetableBuilder::connect(size_t from, size_t to, std::optional<size_t> buffer) {
  timetable_.edges.push_back({from, to, buffer});
}

size_t TimetableBuilder::append(Step step, UnrollModel::Slot slot, MemorySpace space, size_t depth) {
  StepBuffer buffer{"into " + step.name, space, depth};
  const size_t added = add(std::move(step), slot);
  if (appended_) connect(*appended_, added, add(std::move(buffer)));
  return *(appended_ = added);
}

Timetable TimetableBuilder::schedule(const UnrollModel& model) && {
  std::vector<Step>& steps = timetable_.steps;
  LoopBody body;
  std::vector<OpClass> classes;
  for (size_t index = 0; index < steps.size(); ++index) {
    body.operations.push_back({steps[index].name, {}, slots_[index].stage, slots_[index].piece});
    classes.push_back(slots_[index].op_class);
  }
  for (const StepEdge& edge : timetable_.edges)
    body.edges.push_back({static_cast<int>(edge.from), static_cast<int>(edge.to)});
  const Schedule schedule(std::move(body), std::move(classes), model);

  timetable_.unroll_factor = schedule.unroll_factor();
  for (const Schedule::Instance& instance : schedule.instances(Schedule::Region::Loop)) {
    steps[instance.operation].skew = instance.iteration;
    steps[instance.operation].position = instance.position;
  }
  for (size_t index = 0; index < timetable_.edges.size(); ++index) {
    const StepEdge& edge = timetable_.edges[index];
    if (!edge.buffer || timetable_.buffers[*edge.buffer].depth > 0) continue;
    // A value keeps its place for all the trips that it lags. Stages and lanes keep no common beat, so a
    // writer in another than its reader's needs one more.
    const bool is_in_step =
        steps[edge.from].lane == steps[edge.to].lane && steps[edge.from].stage == steps[edge.to].stage;
    timetable_.buffers[*edge.buffer].depth =
        schedule.lag(schedule.body().edges[index]) + (is_in_step ? 1 : 2);
  }
  return std::move(timetable_);
}

}  // namespace skewline
