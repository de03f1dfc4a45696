#include "planner/device_choice.h"

#include "planner/sample_plans.h"

namespace skewline {
namespace {

/// A stack of layers on simulated devices, which the planner first takes to be alike.
class UnlikeDevices : public testing::Test {
 protected:
  static constexpr int kLayers = 126;

  /// The seconds that a layer takes, by device.
  std::map<std::string, double> pace;
  double seconds_per_call = 0;
  int most_layers_on_provider = kLayers;

  std::vector<double> seconds_of(const ExecutionPlan& plan) const {
    const Mapping& mapping = plan.mapping;
    std::vector<double> layers(mapping.stages.size());
    // Each layer is two nodes of the file, and a kernel may do both.
    for (const Node* node : mapping.graph().nodes())
      layers[mapping.stage_of(*node)] += static_cast<double>(node->origins.size()) / 2;
    std::vector<double> seconds;
    for (size_t stage = 0; stage < layers.size(); ++stage) {
      const DeviceSpec& device = mapping.device_of(stage);
      if (device.provider && layers[stage] > most_layers_on_provider) throw Error("out of memory");
      seconds.push_back(layers[stage] * pace.at(device.name) + (device.provider ? seconds_per_call : 0));
    }
    return seconds;
  }

  ExecutionPlan choose(const std::vector<std::string>& devices, bool may_leave_out = true) const {
    const Prepared prepared = prepare(ModelBytes{encode_onnx(stack_of_layers(kLayers))});
    const auto plan_on = [&](DeviceLayout layout) { return make_plan(prepared, {}, {}, std::move(layout)); };
    return fit_to_devices(
        plan_on(lay_out_devices({.devices = devices}, {0, 1, 2, 3})), plan_on,
        [&](const ExecutionPlan& plan) { return seconds_of(plan); }, may_leave_out);
  }

  double beat_of(const ExecutionPlan& plan) const { return std::ranges::max(seconds_of(plan)); }

  /// By trying each number of layers on the cores, none and all included.
  double best_beat() const {
    double best = kLayers * pace.at("cpu:0");
    for (int on_cores = kLayers - most_layers_on_provider; on_cores < kLayers; ++on_cores) {
      best = std::min(best, std::max(on_cores * pace.at("cpu:0"),
                                     (kLayers - on_cores) * pace.at("ort:cpu") + seconds_per_call));
    }
    return best;
  }
};

TEST_F(UnlikeDevices, ThePlanIsNearTheBestOfEachDeviceAloneAndAllMixes) {
  for (const double speedup : {0.01, 0.3, 1.0, 3.0, 8.0, 20.0, 100.0}) {
    pace = {{"cpu:0", 1e-3}, {"ort:cpu", 1e-3 / speedup}};
    EXPECT_LE(beat_of(choose({"cpu:0", "ort:cpu"})), 1.05 * best_beat()) << speedup;
    EXPECT_LE(beat_of(choose({"ort:cpu", "cpu:0"})), 1.05 * best_beat()) << speedup;
  }
}

TEST_F(UnlikeDevices, CoresThatDoNotHelpAreLeftOutTogetherAndNamed) {
  pace = {{"cpu:0", 1e-3}, {"cpu:1", 1e-3}, {"ort:cpu", 1e-5}};
  const ExecutionPlan plan = choose({"cpu:0", "cpu:1", "ort:cpu"});
  ASSERT_EQ(plan.mapping.stages.size(), 1);
  EXPECT_EQ(plan.mapping.device_of(0).name, "ort:cpu");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "leaves out cpu:0, cpu:1", plan.mapping.reason);
  EXPECT_EQ(choose({"cpu:0", "cpu:1", "ort:cpu"}, false).mapping.stages.size(), 3);
}

TEST_F(UnlikeDevices, AProviderWhoseCallsCostMoreThanItSavesIsLeftOut) {
  pace = {{"cpu:0", 1e-3}, {"ort:cpu", 1e-5}};
  seconds_per_call = 0.3;
  const ExecutionPlan plan = choose({"cpu:0", "ort:cpu"});
  EXPECT_EQ(beat_of(plan), best_beat());
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "leaves out ort:cpu", plan.mapping.reason);
}

TEST_F(UnlikeDevices, SlowCoresStayWhereTheProviderCannotHoldTheModel) {
  pace = {{"cpu:0", 1e-3}, {"ort:cpu", 1e-5}};
  most_layers_on_provider = 100;
  const ExecutionPlan plan = choose({"cpu:0", "ort:cpu"});
  EXPECT_EQ(seconds_of(plan).size(), 2);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "each device is a stage", plan.mapping.reason);
}

}  // namespace
}  // namespace skewline
