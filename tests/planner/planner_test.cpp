#include "planner/planner.h"

#include "base/text.h"
#include "support.h"

namespace skewline {
namespace {

TEST(Planner, MeasuredTimesMoveTheCutsOnlyIfThatClearlyHelpsAndLeaveTheOldPlanAlone) {
  const Module model = parse(
      "g (float[999] x) => (float[999] y) { a = Softmax(x)  b = Softmax(a)  c = Softmax(b)  y = Softmax(c) "
      "}");
  const ExecutionPlan plan =
      make_plan(prepare(ModelBytes{encode_onnx(model)}), {.stages = 2, .threads = 2}, {});
  const std::string graph_before = print(plan.mapping.graph());
  NodeSeconds seconds;
  for (const Node* node : plan.mapping.graph().nodes()) seconds[node] = 1;
  EXPECT_FALSE(recut(plan, seconds));

  seconds[plan.mapping.graph().nodes().back()] = 3;
  const ExecutionPlan better = recut(plan, seconds).value();
  EXPECT_EQ(better.mapping.stage_of_node, (std::vector{0, 0, 0, 1}));
  EXPECT_EQ(better.timetable.steps[1].calls.at(0).nodes.size(), 3);
  EXPECT_EQ(better.mapping.module, plan.mapping.module);
  EXPECT_EQ(plan.mapping.stage_of_node, (std::vector{0, 0, 1, 1}));
  EXPECT_EQ(print(plan.mapping.graph()), graph_before);
}

std::string layout_of(const SessionOptions& options, std::optional<double> quota = std::nullopt) {
  const DeviceLayout layout = lay_out_devices(options, {4, 5, 8, 9}, 0, quota);
  return join(
      layout.device_of_stage,
      [&](size_t index) {
        const DeviceSpec& device = layout.devices[index];
        return text("{} x{} [{}]", device.name, device.threads, join(device.cores));
      },
      " | ");
}

TEST(Devices, CoresCountWithinTheAllowedOnes) {
  EXPECT_EQ(layout_of({}), "cpu:0-3 x4 []");
  EXPECT_EQ(layout_of({.stages = 3}), "cpu:0-1 x2 [] | cpu:2 x1 [] | cpu:3 x1 []");
  EXPECT_EQ(layout_of({.stages = 2, .threads = 1}), "cpu:0 x1 [] | cpu:0 x1 []");
  EXPECT_EQ(layout_of({.devices = {" CPU:0 , cpu:2-3"}}), "cpu:0 x1 [4] | cpu:2-3 x2 [8, 9]");
  EXPECT_EQ(layout_of({.devices = {"cpu:0", "cpu:2"}, .stages = 1}), "cpu:0+cpu:2 x2 [4, 8]");
}

TEST(Devices, AQuotaLimitsOnlyTheThreadsThatTheOptionsLeaveOpen) {
  EXPECT_EQ(layout_of({}, 2.5), "cpu:0-1 x2 []");
  EXPECT_EQ(layout_of({.threads = 3}, 1), "cpu:0-2 x3 []");
  EXPECT_EQ(layout_of({.replicas = 2}, 1), "cpu:0 x1 []");
  EXPECT_EQ(layout_of({.devices = {"cpu:2-3"}}, 1), "cpu:2-3 x2 [8, 9]");
}

TEST(Devices, RefusesWhatDoesNotExist) {
  expect_error<OptionError>([] { layout_of({.devices = {"cpu:4"}}); }, "may use cpu:0 to cpu:3");
  expect_error<OptionError>([] { layout_of({.devices = {"gpu:0"}}); }, "'gpu:0' is not known");
  expect_error<OptionError>([] { layout_of({.devices = {"cpu:3-1"}}); }, "not a range");
  expect_error<OptionError>([] { layout_of({.devices = {"cpu:0,cpu:1"}, .threads = 1}); },
                            "2 devices need more");
}

}  // namespace
}  // namespace skewline
