#include "schedule/schedule.h"

#include <algorithm>

#include "base/fail.h"
#include "schedule/classify.h"

namespace skewline {

Schedule::Schedule(const LoopBody& body, const UnrollModel& model)
    : Schedule(body, classify(body, model.has_stages()), model) {}

Schedule::Schedule(LoopBody body, std::vector<OpClass> classes, const UnrollModel& model)
    : body_(std::move(body)), unroll_factor_(model.unroll_factor()), classes_(std::move(classes)) {
  for (int op = 0; op < std::ssize(classes_); ++op) {
    const UnrollModel::Slot slot = slot_of(op);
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

UnrollModel::Slot Schedule::slot_of(int operation) const {
  return {classes_[operation], body_.operations[operation].stage, body_.operations[operation].piece};
}

void Schedule::check_edges(const UnrollModel& model) const {
  for (const LoopBody::Edge& edge : body_.edges) {
    const int made = model.position(slot_of(edge.from), 0);
    const int read = model.position(slot_of(edge.to), edge.is_carried ? 1 : 0);
    if (made <= read && lag(edge) >= 0) continue;
    fail(
        "the loop cannot be scheduled: {} (stage {}) must come before {} (stage {}){}, but their positions "
        "are {} and {}",
        body_.operations[edge.from].name, body_.operations[edge.from].stage, body_.operations[edge.to].name,
        body_.operations[edge.to].stage, edge.is_carried ? " of the next iteration" : "", made, read);
  }
}

}  // namespace skewline
