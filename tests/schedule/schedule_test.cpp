#include "schedule/schedule.h"

#include <random>
#include <set>

#include "base/text.h"
#include "schedule/chart.h"
#include "schedule/classify.h"
#include "support.h"

namespace skewline {
namespace {

using enum OpClass;
using Kind = Role::Kind;
using Region = Schedule::Region;

LoopBody chain(const std::vector<LoopBody::Operation>& operations) {
  LoopBody body{operations, {}};
  for (int op = 1; op < std::ssize(operations); ++op) body.edges.push_back({op - 1, op});
  return body;
}

/// With a helper at each end.
LoopBody one_stage(bool is_just_in_time) {
  const auto role = [&](Role::Kind kind) { return Role{kind, kind == Kind::Io, is_just_in_time}; };
  return chain({{"index", {Kind::Work, true}},
                {"load", role(Kind::Io)},
                {"in", role(Kind::CopyToCompute)},
                {"work"},
                {"out", role(Kind::CopyToIo)},
                {"store", role(Kind::Io)},
                {"count", {Kind::Work, true}}});
}

LoopBody two_stages() {
  return chain({{"load", {Kind::Io, true}},
                {"in", {Kind::CopyToCompute}},
                {"stage0"},
                {"next", {Kind::CopyToNextStage}},
                {"stage1", {}, 1},
                {"out", {Kind::CopyToIo}, 1},
                {"store", {Kind::Io, true}, 1}});
}

TEST(Classify, OverlappedIoIsOutsideTheTurnAndJustInTimeIoWithinIt) {
  const std::vector overlapped{HelperBefore, IoBefore, CopyToCompute, Compute,
                               CopyToIo,     IoAfter,  HelperAfter};
  EXPECT_EQ(classify(one_stage(false), true), overlapped);
  EXPECT_EQ(classify(one_stage(false), false), overlapped);
  EXPECT_EQ(classify(one_stage(true), true),
            (std::vector{InlineHelperBefore, InlineIoBefore, Compute, Compute, Compute, InlineIoAfter,
                         InlineHelperAfter}));
  EXPECT_EQ(classify(one_stage(true), false), std::vector(7, Compute));
}

TEST(Classify, WhatNothingWaitsForIsDelayed) {
  EXPECT_EQ(classify(chain({{"lone store", {Kind::Io, true}}}), true), std::vector{IoAfter});
  EXPECT_EQ(classify(chain({{"lone helper", {Kind::Work, true}}}), true), std::vector{HelperBefore});
  EXPECT_EQ(classify(chain({{"lone work"}}), true), std::vector{Compute});
}

TEST(UnrollModel, PositionsAreThoseOfPopArt) {
  const std::map<OpClass, int> offsets{{HelperBefore, 2},        {IoBefore, 3},           {CopyToCompute, 7},
                                       {InlineHelperBefore, 10}, {InlineIoBefore, 11},    {Compute, 14},
                                       {InlineIoAfter, 15},      {InlineHelperAfter, 16}, {CopyToIo, 18},
                                       {CopyToNextStage, 19},    {IoAfter, 23},           {HelperAfter, 26}};
  for (const auto& [op_class, offset] : offsets)
    EXPECT_EQ(Pipelining(4, true, true).position({op_class, 2}, 3), offset + 50);

  // The positions of iterations 0, 1 and 2, and the iterations before the loop.
  const std::map<OpClass, std::array<int, 4>> overlap{
      {HelperBefore, {0, 3, 8, 2}},  {IoBefore, {1, 4, 10, 2}},  {CopyToCompute, {2, 6, 13, 2}},
      {Compute, {5, 11, 16, 1}},     {CopyToIo, {7, 14, 18, 1}}, {IoAfter, {9, 15, 19, 0}},
      {HelperAfter, {12, 17, 20, 0}}};
  const IoOverlap model;
  for (const auto& [op_class, row] : overlap) {
    const UnrollModel::Slot slot{op_class};
    EXPECT_EQ((std::array{model.position(slot, 0), model.position(slot, 1), model.position(slot, 2),
                          model.iterations_before(slot)}),
              row);
  }
}

TEST(Schedule, TwoStagesWithBothEndsOverlapped) {
  const Schedule schedule(two_stages(), Pipelining(2, true, true));
  EXPECT_EQ(schedule.unroll_factor(), 3);
  const auto show = [&](const Schedule::Instance& step) {
    return text("{} {} ({})", schedule.body().operations[step.operation].name, step.iteration, step.position);
  };
  EXPECT_EQ(join(schedule.instances(Region::Loop), show),
            "store 0 (33), load 3 (33), stage1 1 (34), stage0 2 (34), in 3 (37), out 1 (38), next 2 (39)");
  EXPECT_EQ(chart_of_stream(2, true),
            "         fill  fill  fill  loop  loop  drain  drain  drain\n"
            "load        0     1     2     3     4\n"
            "stage 0           0     1     2     3      4\n"
            "stage 1                 0     1     2      3      4\n"
            "store                         0     1      2      3      4\n");
}

TEST(Schedule, NamesTheEdgeThatConflicts) {
  LoopBody body = two_stages();
  body.edges.push_back({4, 1, true});
  expect_error([&] { Schedule(body, Pipelining(2, true, true)); },
               "stage1 (stage 1) must come before in (stage 0) of the next iteration, but their positions "
               "are 24 and 17");
  body = chain({{"work"}, {"next", {Kind::CopyToNextStage}}, {"late"}});
  body.operations.push_back({"reader", {}, 1});
  body.edges.push_back({1, 3});
  expect_error([&] { Schedule(body, Pipelining(2, false, false)); },
               "next (stage 0) must come before late (stage 0)");
  expect_error([&] { Schedule(two_stages(), Pipelining(2, false, true)); }, "no turn for load");
}

/// Each stage reads its own state, and any earlier stage's result through the copies between them.
LoopBody random_body(std::mt19937& random, int stages, bool overlaps_input, bool overlaps_output) {
  LoopBody body;
  const auto add = [&](Role role, int stage, const std::vector<int>& sources) {
    const int op = static_cast<int>(body.operations.size());
    body.operations.push_back({text("op {}", op), role, stage});
    for (const int source : sources) body.edges.push_back({source, op});
    return op;
  };
  std::vector<int> live;
  for (const bool is_inline : {!overlaps_input, true})
    live.push_back(
        add({Kind::CopyToCompute, false, is_inline}, 0, {add({Kind::Io, true, is_inline}, 0, {})}));
  for (int stage = 0; stage < stages; ++stage) {
    const int work = add({}, stage, {live.back(), live[random() % live.size()]});
    if (random() % 2 == 0) body.edges.push_back({work, work, true});
    std::erase_if(live, [&](int) { return random() % 2 == 0; });
    live.push_back(work);
    for (int& value : live) value = stage + 1 < stages ? add({Kind::CopyToNextStage}, stage, {value}) : value;
  }
  for (const int value : live) {
    const bool is_inline = !overlaps_output || random() % 3 == 0;
    add({Kind::Io, true, is_inline}, stages - 1,
        {add({Kind::CopyToIo, false, is_inline}, stages - 1, {value})});
  }
  return body;
}

void expect_each_once_after_its_inputs(const Schedule& schedule, int trips) {
  std::set<std::pair<int, int>> done;
  const auto run = [&](Region region, int shift) {
    for (const auto& [op, apparent, position] : schedule.instances(region)) {
      const int iteration = apparent + shift;
      for (const LoopBody::Edge& edge : schedule.body().edges) {
        const int source = iteration - (edge.is_carried ? 1 : 0);
        ASSERT_TRUE(edge.to != op || source < 0 || done.contains({edge.from, source}));
      }
      ASSERT_TRUE(iteration >= 0 && iteration < trips && done.emplace(op, iteration).second);
    }
  };
  run(Region::Prologue, 0);
  for (int trip = 0; trip < trips - schedule.unroll_factor(); ++trip) run(Region::Loop, trip);
  run(Region::Epilogue, trips - schedule.unroll_factor() - 1);
  EXPECT_EQ(done.size(), schedule.body().operations.size() * trips);
}

TEST(Schedule, EveryOperationRunsOnceInEachIterationAfterItsInputs) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 64; ++trial) {
    SCOPED_TRACE(trial);
    const int stages = 1 + trial / 8;
    const LoopBody body = random_body(random, stages, trial % 2 == 0, trial % 4 < 2);
    for (const Schedule& schedule :
         {Schedule(body, Pipelining(stages, trial % 2 == 0, trial % 4 < 2)), Schedule(body, IoOverlap())}) {
      for (const int trips : {schedule.unroll_factor(), schedule.unroll_factor() + 1, 20})
        expect_each_once_after_its_inputs(schedule, trips);
    }
  }
}

}  // namespace
}  // namespace skewline
