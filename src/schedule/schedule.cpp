#include "schedule/schedule.h"

#include <algorithm>

#include "base/fail.h"
#include "base/table.h"
#include "schedule/classify.h"

namespace skewline {

Schedule::Schedule(LoopBody body, const UnrollModel& model)
    : body_(std::move(body)),
      unroll_factor_(model.unroll_factor()),
      classes_(classify(body_, model.has_stages())) {
  for (int op = 0; op < std::ssize(classes_); ++op) {
    const UnrollModel::Slot slot{classes_[op], body_.operations[op].stage};
    if (!model.allows(slot))
      fail("the loop cannot be scheduled: the pipeline has no turn for {} in stage {}",
           body_.operations[op].name, slot.stage);
    const int skew = skews_.emplace_back(model.iterations_before(slot));
    const auto add = [&](Region region, int iteration) {
      regions_[static_cast<size_t>(region)].push_back({op, iteration, model.position(slot, iteration)});
    };
    add(Region::Loop, skew);
    for (int copy = 0; copy < unroll_factor_; ++copy)
      add(copy < skew ? Region::Prologue : Region::Epilogue, model.apparent_iteration(slot, copy));
  }
  for (std::vector<Instance>& region : regions_)
    std::ranges::stable_sort(region, {}, [](const Instance& instance) {
      return std::pair(instance.position, instance.iteration);
    });
  check_edges(model);
}

void Schedule::check_edges(const UnrollModel& model) const {
  for (const LoopBody::Edge& edge : body_.edges) {
    const auto position = [&](int op, int iteration) {
      return model.position({classes_[op], body_.operations[op].stage}, iteration);
    };
    const int made = position(edge.from, 0);
    const int read = position(edge.to, edge.is_carried ? 1 : 0);
    if (made <= read && lag(edge) >= 0) continue;
    fail(
        "the loop cannot be scheduled: {} (stage {}) must come before {} (stage {}){}, but their positions "
        "are {} and {}",
        body_.operations[edge.from].name, body_.operations[edge.from].stage, body_.operations[edge.to].name,
        body_.operations[edge.to].stage, edge.is_carried ? " of the next iteration" : "", made, read);
  }
}

StreamSchedule::StreamSchedule(int stages, bool overlaps_io)
    : schedule_(make_body(stages, overlaps_io), Pipelining(stages, overlaps_io, overlaps_io)) {}

LoopBody StreamSchedule::make_body(int stages, bool overlaps_io) {
  using enum Role::Kind;
  LoopBody body;
  const auto append = [&](std::string name, Role::Kind kind, int stage) {
    const int op = static_cast<int>(body.operations.size());
    body.operations.push_back({std::move(name), {kind, kind == Io, !overlaps_io}, stage});
    if (op > 0) body.edges.push_back({op - 1, op});
    if (op > 0 && (kind == Work || kind == Io)) entries_.push_back(body.edges.back());
  };
  append("load", Io, 0);
  for (int stage = 0; stage < stages; ++stage) {
    append("copy", stage == 0 ? CopyToCompute : CopyToNextStage, std::max(stage - 1, 0));
    append(text("stage {}", stage), Work, stage);
  }
  append("copy", CopyToIo, stages - 1);
  append("store", Io, stages - 1);
  return body;
}

int StreamSchedule::requests_in_flight() const {
  int count = 0;
  for (int entry = 0; entry < std::ssize(entries_); ++entry) count += depth_before(entry);
  return count;
}

std::string StreamSchedule::chart() const {
  constexpr int kTrips = 2;
  const int unrolled = schedule_.unroll_factor();
  std::vector<std::string> headings{""};
  headings.insert(headings.end(), unrolled, "fill>");
  headings.insert(headings.end(), kTrips, "loop>");
  headings.insert(headings.end(), unrolled, "drain>");
  Table table(headings);
  for (int op = 0; op < std::ssize(schedule_.body().operations); op += 2) {  // the copies are in between
    std::vector<std::string> row(headings.size());
    row[0] = schedule_.body().operations[op].name;
    for (int request = 0; request < unrolled + kTrips; ++request)
      row[1 + unrolled - schedule_.skew(op) + request] = text("{}", request);
    table.add(std::move(row));
  }
  return table.to_string();
}

}  // namespace skewline
