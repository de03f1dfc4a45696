#include "planner/inference_steps.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "planner/transfers.h"

namespace skewline {
namespace {

using enum OpClass;
using Kind = Step::Kind;

std::vector<Route> in_slots(std::vector<Route> routes, const std::vector<size_t>& slot_of_place) {
  for (Route& route : routes) {
    for (size_t& slot : route.slots) slot = slot_of_place[slot];
  }
  return routes;
}

class InferenceSteps {
 public:
  /// `routes` are null unless the stage is a rank's.
  InferenceSteps(const Mapping& mapping, const PartyRoutes* routes)
      : mapping_(mapping), routes_(routes), slots_(mapping.graph(), !mapping.carries.empty()) {
    for (const Value* output : mapping.graph().outputs())
      slots_.slots.results.push_back(slots_.slot_of(output));
    for (const Carry& carry : mapping.carries)
      slots_.slots.states.push_back({carry.input, slots_.slots.results[carry.output]});
  }

  Timetable schedule() {
    // A party takes its inputs and then the version, as the first slots hold them.
    builder_.append(routes_ ? Step{.kind = Kind::Receive, .name = "receive", .routes = {routes_->sources}}
                            : Step{Kind::Load, "load"},
                    {IoBefore});
    const int stages = static_cast<int>(mapping_.stages.size());
    for (int stage = 0; stage < stages; ++stage) add_stage(stage);
    limit_requests_under_way();
    if (routes_) {
      builder_.append({.kind = Kind::Send,
                       .name = "send",
                       .lane = mapping_.layout.device_of_stage.back(),
                       .routes = {in_slots(routes_->targets, slots_.slots.results)}},
                      {CopyToIo, stages - 1});
    }
    builder_.append({Kind::Store, "store"}, {IoAfter, stages - 1});
    slots_.release_early(builder_.steps());
    if (routes_) slots_.slots.results.clear();

    Timetable timetable = most_pieces_ > 0
                              ? std::move(builder_).schedule(WeightPrefetch(stages, most_pieces_))
                              : std::move(builder_).schedule(Pipelining(stages, true, true));
    timetable.lanes = lanes_;
    timetable.group = mapping_.streaming ? mapping_.streaming->group : 1;
    timetable.is_speculative = !mapping_.carries.empty() && !routes_;
    return timetable;
  }

  Slots slots() && { return std::move(slots_.slots); }

 private:
  /// Each streamed part is a step of its own, so that its weights go as soon as it has run.
  std::vector<Step> compute_steps(int stage) {
    std::vector<Step> steps;
    const auto add_step = [&](bool is_streamed) {
      steps.push_back(
          {.kind = Kind::Compute,
           .name = steps.empty() ? text("stage {}", stage) : text("stage {}, piece {}", stage, steps.size()),
           .lane = mapping_.layout.device_of_stage[stage],
           .stage = stage,
           .is_streamed = is_streamed});
    };
    for (const Part& part : mapping_.stages[stage]) {
      const bool is_streamed = mapping_.streaming && mapping_.streaming->parts.contains(part.front());
      if (steps.empty() || is_streamed || steps.back().is_streamed) add_step(is_streamed);
      steps.back().calls.push_back(slots_.call_of(part));
    }
    if (steps.empty()) add_step(false);
    steps.back().ends_stage = true;
    for (size_t index = 0; index < mapping_.carries.size(); ++index) {
      const Value* state = mapping_.graph().outputs()[mapping_.carries[index].output];
      if (mapping_.stage_of(*state->producer()) != stage) continue;
      steps.front().reads_states.push_back(index);
      steps.back().writes_states.push_back(index);
    }
    return steps;
  }

  /// Each device has one for each direction.
  size_t copying_lane(int stage, const char* direction) {
    const auto [entry, is_new] =
        copying_lanes_.try_emplace({mapping_.layout.device_of_stage[stage], direction});
    if (is_new) {
      entry->second = add_io_lane(lanes_, [&](size_t replica) {
        return text("copies {} {}", direction,
                    mapping_.layout.devices[mapping_.layout.device_of(replica, stage)].name);
      });
    }
    return entry->second;
  }

  /// A provider's values are copied on lanes of their own, while it computes on other requests.
  void add_stage_on_provider(Step step) {
    const int stage = step.stage;
    transfers_.move_to_device(step);
    // A state is not there before its stage is free, and the next request waits for it.
    const bool overlaps = step.reads_states.empty();
    std::vector<Transfer> downloads = overlaps ? std::exchange(step.downloads, {}) : std::vector<Transfer>();
    if (overlaps && !step.uploads.empty()) {
      builder_.append(
          {.kind = Kind::Upload,
           .name = text("copy to stage {}", stage),
           .lane = copying_lane(stage, "to"),
           .stage = stage,
           .prepares = builder_.steps().size() + 1,
           .uploads = std::exchange(step.uploads, {})},
          stage == 0 ? UnrollModel::Slot{CopyToCompute} : UnrollModel::Slot{CopyToNextStage, stage - 1});
    }
    const MemorySpace space = step.uploads.empty() ? MemorySpace::Device : MemorySpace::Host;
    builder_.append(std::move(step), {Compute, stage}, space);
    if (downloads.empty()) return;
    builder_.append({.kind = Kind::Download,
                     .name = text("copy from stage {}", stage),
                     .lane = copying_lane(stage, "from"),
                     .stage = stage,
                     .downloads = std::move(downloads)},
                    {CopyToIo, stage}, MemorySpace::Device);
  }

  void add_stage(int stage) {
    std::vector<Step> steps = compute_steps(stage);
    // ONNX Runtime streams no weights, so such a stage is one step.
    if (mapping_.device_of(stage).provider) return add_stage_on_provider(std::move(steps.front()));
    std::optional<size_t> weights;
    size_t weights_lane = 0;
    if (std::ranges::any_of(steps, &Step::is_streamed)) {
      const std::string name = text("weights of stage {}", stage);
      weights = builder_.add(StepBuffer{name, MemorySpace::Host, WeightPrefetch::kLivePieces});
      weights_lane = add_io_lane(lanes_, [&](size_t) { return std::string(name); });
    }

    std::vector<size_t> added;
    size_t last_load = 0;
    int pieces = 0;
    for (Step& step : steps) {
      const bool is_streamed = step.is_streamed;
      if (is_streamed) {
        const size_t load = builder_.add({Kind::LoadWeights, "load weights", weights_lane, stage},
                                         {IoBefore, stage, pieces++});
        builder_.connect(std::exchange(last_load, load), load);
      }
      added.push_back(builder_.append(std::move(step), {Compute, stage, std::max(pieces - 1, 0)}));
      if (!is_streamed) continue;
      builder_[last_load].prepares = added.back();
      builder_.connect(last_load, added.back(), weights);
    }
    // The budget has room for the activations of one iteration in each stage.
    if (added.size() > 1)
      builder_.connect(added.front(), added.back(),
                       builder_.add(StepBuffer{text("activations of stage {}", stage)}));
    most_pieces_ = std::max(most_pieces_, pieces);
  }

  /// Where many stages take turns on a few lanes, a request for each stage would only fill the memory.
  void limit_requests_under_way() {
    std::vector<size_t> ends;
    std::set<size_t> lanes;
    for (size_t index = 0; index < builder_.steps().size(); ++index) {
      if (!builder_[index].ends_stage) continue;
      ends.push_back(index);
      lanes.insert(builder_[index].lane);
    }
    const size_t depth = 2 * (lanes.size() + copying_lanes_.size());
    if (ends.size() > depth)
      builder_.connect(ends.front(), ends.back(),
                       builder_.add(StepBuffer{"under way", MemorySpace::Host, depth}));
  }

  const Mapping& mapping_;
  const PartyRoutes* routes_;
  SlotAssigner slots_;
  Transfers transfers_{mapping_, slots_};
  /// By device and direction.
  std::map<std::pair<size_t, std::string>, size_t> copying_lanes_;
  std::vector<std::vector<Lane>> lanes_ = lanes_of(mapping_.layout);
  TimetableBuilder builder_;
  int most_pieces_ = 0;
};

ExecutionPlan schedule_inference(Mapping mapping, const PartyRoutes* routes) {
  InferenceSteps steps(mapping, routes);
  Timetable timetable = steps.schedule();
  Slots slots = std::move(steps).slots();
  return {std::move(mapping), std::move(timetable), std::move(slots)};
}

}  // namespace

ExecutionPlan schedule_stages(Mapping mapping) { return schedule_inference(std::move(mapping), nullptr); }

ExecutionPlan schedule_share(Mapping mapping, const PartyRoutes& routes) {
  return schedule_inference(std::move(mapping), &routes);
}

// Each stage holds one request that it computes on, and one that is on its way to it.
size_t RemotePipeline::requests_in_flight() const {
  constexpr size_t kSharingALoad = 8;
  return 2 * static_cast<size_t>(stages + 1) * (may_stream ? kSharingALoad : 1);
}

ExecutionPlan schedule_caller(const RemotePipeline& pipeline) {
  Slots slots{.count = pipeline.inputs, .inputs = pipeline.inputs};
  if (pipeline.carries_state) slots.version = slots.count++;
  for (size_t output = 0; output < pipeline.outputs; ++output) slots.results.push_back(slots.count++);
  for (const auto& [given, taken] : pipeline.routes.front().kept) slots.results[taken] = given;

  std::vector<std::vector<Lane>> lanes(pipeline.routes.size());
  Step send{Kind::Send, "send",
            add_io_lane(lanes, [](size_t index) { return text("to replica {}", index); })};
  Step receive{Kind::Receive, "receive",
               add_io_lane(lanes, [](size_t index) { return text("from replica {}", index); })};
  for (const PartyRoutes& routes : pipeline.routes) {
    send.routes.push_back(routes.targets);
    receive.routes.push_back(in_slots(routes.sources, slots.results));
  }
  const int last = pipeline.stages - 1;
  TimetableBuilder builder;
  builder.append({Kind::Load, "load"}, {IoBefore});
  builder.append(std::move(send), {CopyToCompute});
  builder.append(std::move(receive), {CopyToIo, last}, MemorySpace::OtherRank, pipeline.requests_in_flight());
  builder.append({Kind::Store, "store"}, {IoAfter, last});
  Timetable timetable = std::move(builder).schedule(Pipelining(pipeline.stages, true, true));
  timetable.lanes = std::move(lanes);
  timetable.is_speculative = pipeline.carries_state;
  return {{std::make_shared<Module>(), {}}, std::move(timetable), std::move(slots)};
}

}  // namespace skewline
