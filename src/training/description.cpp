#include "training/description.h"

#include <set>

#include "autodiff/globs.h"
#include "base/table.h"
#include "base/text.h"
#include "base/unicode.h"

namespace skewline::train {
namespace {

class WeightList {
 public:
  /// `value` is the weight in the model, unless it is an adapter's.
  void add(const std::string& name, const Sizes& shape, const Value* value) {
    const std::vector<std::string> readers = value ? names_of_readers(*value) : std::vector<std::string>();
    const int64_t count = product(shape_from(shape)).value();
    table_.add({"  " + printable(name), join(shape, {}, "x"), text("{}", count),
                readers.empty() ? "" : printable(readers.back())});
    numbers_ += count;
    ++weights_;
  }

  std::string totals() const { return counted(numbers_, "number") + " in " + counted(weights_, "weight"); }
  std::string rows() const { return weights_ == 0 ? "" : table_.to_string(); }

 private:
  Table table_{{"  weight", "shape", "numbers>", "read by"}};
  int64_t numbers_ = 0;
  int64_t weights_ = 0;
};

/// Packed codes count as the matrix that they stand for.
Sizes unpacked_shape(const Value& weight) {
  for (const auto [reader, slot] : weight.uses()) {
    if (reader->type == "MatMulNBits" && slot == 1)
      return {reader->attributes.integer("N", 0), reader->attributes.integer("K", 0)};
  }
  return weight.sizes().value_or(Sizes());
}

}  // namespace

std::string describe_weights(const Module& model, const ForwardPass& forward, const std::string& optimizer,
                             bool lists_each) {
  std::map<std::string, const Value*> by_name;
  for (const Value* value : model.graph->constants()) by_name[value->name] = value;
  for (const Value* value : model.graph->inputs()) by_name[value->name] = value;
  WeightList trained;
  std::set<std::string> are_trained;
  for (const Weight& weight : std::span(forward.parameters).first(forward.weight_count)) {
    trained.add(weight.name, weight.initial.shape(), by_name[weight.name]);
    are_trained.insert(weight.name);
  }
  WeightList frozen;
  for (const Value* weight : stored_weights(model)) {
    if (!are_trained.contains(weight->name)) frozen.add(weight->name, unpacked_shape(*weight), weight);
  }
  return text("Training {} with {}.\n{}Frozen: {}.\n{}", trained.totals(), optimizer,
              lists_each ? trained.rows() : "", frozen.totals(), lists_each ? frozen.rows() : "");
}

std::string describe_stages(const BothPasses& both, const ProcessGroup& group, int64_t micro_batches,
                            const NamedSizes& sizes) {
  std::string lines = text("Replicas: {}. Micro-batches for each: {}, planned for [{}]. Recomputed: {}.\n",
                           group.replicas(), micro_batches, show_sizes(sizes), both.recomputed);
  for (int stage = 0; stage < group.stages(); ++stage) {
    const int back = both.passes.backward_turn(stage);
    lines +=
        text("stage {} on {}: {} nodes, {} of weights and their state, {} of activations\n", stage,
             group.size() > 1 ? text("rank {}", stage) : group.devices()[group.device_of_stage()[stage]].name,
             both.turns[stage].size() + (back == stage ? 0 : both.turns[back].size()),
             show_bytes(both.parameter_bytes[stage]), show_bytes(both.activation_bytes[stage]));
  }
  return lines;
}

TrainerInternals::Schedule estimate_schedule(const BothPasses& both, const ProcessGroup& group,
                                             int64_t micro_batches, const NamedSizes& sizes) {
  DeviceLayout layout = group.place() ? DeviceLayout() : group.layout();
  for (int stage = 0; group.place() && stage < group.stages(); ++stage) {
    layout.devices.push_back({text("rank {}", stage), group.whole_device().threads});
    layout.device_of_stage.push_back(stage);
  }
  TrainerInternals::Schedule schedule{
      schedule_training(both, layout, std::nullopt).timetable, {}, micro_batches};
  const CostModel costs(sizes);
  for (Step& step : schedule.timetable.steps) {
    double& seconds = schedule.seconds.emplace_back();
    // The nodes go when the trainer plans again.
    for (const Call& call : std::exchange(step.calls, {})) {
      for (const Node* node : call.nodes)
        seconds += costs.of(*node).seconds() / layout.devices[step.lane].threads;
    }
  }
  return schedule;
}

}  // namespace skewline::train
