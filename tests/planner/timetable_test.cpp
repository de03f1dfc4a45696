#include "planner/sample_plans.h"
#include "planner/training/timeline.h"

namespace skewline {
namespace {

/// Runs a timetable on paper, with each step taking one tick and all requests at hand. Returns a row for each
/// lane, in which a step shows as its letter and its request.
std::string simulate(const Timetable& timetable, const std::string& letters, int requests) {
  const std::vector<Step>& steps = timetable.steps;
  std::vector<int> begun(steps.size());
  std::vector<int> ended(steps.size());
  ended.front() = requests;
  const auto is_ready = [&](size_t step) {
    return begun[step] < requests &&
           std::ranges::all_of(
               timetable.edges,
               [&](const StepEdge& edge) {
                 if (edge.to == step) return ended[edge.from] > begun[step];
                 if (edge.from != step || !edge.buffer || edge.to + 1 == steps.size()) return true;
                 size_t taken = 0;
                 for (const StepEdge& other : timetable.edges)
                   taken += other.buffer == edge.buffer ? begun[other.from] - ended[other.to] : 0;
                 return taken < timetable.buffers[*edge.buffer].depth;
               });
  };
  const auto priority = [&](size_t step) {
    return std::tuple(begun[step] - steps[step].skew, steps[step].position, begun[step]);
  };
  std::vector<std::string> rows(timetable.lanes.front().size());
  for (int tick = 0; ended[steps.size() - 2] < requests && tick < 100; ++tick) {
    for (size_t lane = 0; lane < rows.size(); ++lane) {
      std::optional<size_t> best;
      for (size_t step = 0; step < steps.size(); ++step) {
        if (steps[step].lane == lane && is_ready(step) && (!best || priority(step) < priority(*best)))
          best = step;
      }
      rows[lane] += best ? text("{}{} ", letters.at(*best - 1), begun[*best]++) : ".. ";
    }
    std::copy(begun.begin() + 1, begun.end(), ended.begin() + 1);
  }
  return join(rows, [](const std::string& row) { return std::string(trimmed(row)); }, "\n");
}

std::map<std::string, size_t> depths_of(const Timetable& timetable) {
  std::map<std::string, size_t> depths;
  for (const StepBuffer& buffer : timetable.buffers) depths[buffer.name] = buffer.depth;
  return depths;
}

TEST(Timetable, PipeliningPutsEachStageARequestBehindTheOneBefore) {
  EXPECT_EQ(simulate(pipelined_plan(3, 3).timetable, "abc", 4),
            "a0 a1 a2 a3 .. ..\n"
            ".. b0 b1 b2 b3 ..\n"
            ".. .. c0 c1 c2 c3");
  EXPECT_EQ(simulate(pipelined_plan(3, 3).timetable, "abc", 1), "a0 .. ..\n.. b0 ..\n.. .. c0");
  EXPECT_EQ(simulate(pipelined_plan(3, 1).timetable, "abc", 3), "a0 b0 a1 c0 b1 a2 c1 b2 c2");
  EXPECT_EQ(pipelined_plan(3, 3).timetable.requests_in_flight(), 8);
}

TEST(Timetable, IoOverlapCopiesBesideTheCompute) {
  EXPECT_EQ(simulate(overlapped_timetable(), "ico", 3),
            ".. c0 c1 .. c2 ..\n"
            "i0 i1 o0 i2 o1 o2");
}

TEST(Timetable, WeightPrefetchLoadsOnePieceAheadAcrossRequests) {
  const ExecutionPlan plan = streamed_plan(1, 3);
  EXPECT_EQ(simulate(plan.timetable, "AaBbCc", 2),
            ".. a0 b0 c0 a1 b1 c1\n"
            "A0 B0 C0 A1 B1 C1 ..");
  EXPECT_EQ(depths_of(plan.timetable).at("weights of stage 0"), 2);
  EXPECT_EQ(depths_of(plan.timetable).at("activations of stage 0"), 1);
}

TEST(Timetable, OneForwardOneBackwardAlternatesOnceTheLaterStagesAreBusy) {
  const ExecutionPlan plan = training_plan(3, 3);
  EXPECT_EQ(simulate(plan.timetable, "FFXBB", 5),
            "F0 F1 F2 .. B0 F3 B1 F4 B2 .. B3 B4\n"
            ".. F0 F1 B0 F2 B1 F3 B2 F4 B3 B4 ..\n"
            ".. .. X0 X1 .. X2 .. X3 .. X4 .. ..");
  EXPECT_EQ(simulate(plan.timetable, "FFXBB", 1), "F0 .. .. .. B0\n.. F0 .. B0 ..\n.. .. X0 .. ..");
  EXPECT_EQ(depths_of(plan.timetable).at("stash of stage 0"), 3);
  EXPECT_EQ(depths_of(plan.timetable).at("stash of stage 1"), 2);
}

/// A row for each lane, in which a step shows as its letter and its request for each of its `ticks`.
std::string draw_timeline(const Timetable& timetable, const std::string& letters, std::vector<double> ticks) {
  ticks.insert(ticks.begin(), 0);
  std::vector<std::vector<std::string>> rows(timetable.lanes.front().size());
  for (const Span& span : timeline_of(timetable, ticks, 4)) {
    if (span.begin == span.end) continue;
    std::vector<std::string>& row = rows[timetable.steps[span.step].lane];
    row.resize(static_cast<size_t>(span.begin), "..");
    row.resize(static_cast<size_t>(span.end), text("{}{}", letters.at(span.step - 1), span.iteration));
  }
  return join(rows, [](const std::vector<std::string>& row) { return join(row, {}, " "); }, "\n");
}

TEST(Timetable, ZeroBubbleFillsTheDrainWithTheGradientsOfWeights) {
  EXPECT_EQ(draw_timeline(training_plan(2, 2).timetable, "FXB", {1, 3, 2}),
            "F0 F1 .. .. B0 B0 F2 B1 B1 F3 B2 B2 .. B3 B3\n"
            ".. X0 X0 X0 X1 X1 X1 X2 X2 X2 X3 X3 X3");
  const Timetable timetable = training_plan(2, 2, {}, train::Pipeline::ZeroBubble).timetable;
  EXPECT_EQ(draw_timeline(timetable, "FXWBE", {1, 2, 1, 2, 0}),
            "F0 F1 F2 B0 B0 F3 B1 B1 B2 B2 B3 B3\n"
            ".. X0 X0 X1 X1 X2 X2 W0 X3 X3 W1 W2 W3");
  EXPECT_EQ(depths_of(timetable).at("stash of stage 0"), 3);
  EXPECT_EQ(depths_of(timetable).at("for the weights of stage 1"), 3);
}

// A tick is half as long here, so these 27 are 13.5 of the 15 that two whole stages take.
TEST(Timetable, InterleavedStagesHalveTheBubble) {
  const Timetable timetable = training_plan(4, 2, {}, train::Pipeline::Interleaved).timetable;
  EXPECT_EQ(draw_timeline(timetable, "FFfXbBB", {1, 1, 1, 3, 2, 2, 2}),
            "F0 F1 f0 F2 f1 F3 b0 b0 f2 .. b1 b1 B0 B0 f3 .. b2 b2 B1 B1 .. b3 b3 B2 B2 B3 B3\n"
            ".. F0 F1 X0 X0 X0 F2 X1 X1 X1 B0 B0 F3 X2 X2 X2 B1 B1 X3 X3 X3 B2 B2 B3 B3");
}

TEST(Timetable, RanksSendWhatTheOthersReceiveAndWaitOnLanesOfTheirOwn) {
  using Ends = std::tuple<int, int, int, size_t>;
  std::multiset<Ends> sent;
  std::multiset<Ends> received;
  for (int rank = 0; rank < 3; ++rank) {
    const ExecutionPlan plan = training_plan(3, 1, train::RankPlace{0, rank});
    for (const Step& step : plan.timetable.steps) {
      EXPECT_TRUE(step.kind != Step::Kind::Compute || (step.stage == rank && step.lane == 0));
      EXPECT_TRUE(step.kind != Step::Kind::Receive || step.lane > 0);
      for (const Route& route : step.routes.empty() ? std::vector<Route>() : step.routes.front()) {
        if (step.kind == Step::Kind::Send)
          sent.emplace(rank, route.rank, route.channel, route.slots.size());
        else
          received.emplace(route.rank, rank, route.channel, route.slots.size());
      }
    }
  }
  EXPECT_GE(sent.size(), 4);
  EXPECT_EQ(sent, received);
}

TEST(Timetable, EachValueIsMadeBeforeItIsReadAndReleasedByItsLastReader) {
  for (const ExecutionPlan& plan : {pipelined_plan(3, 2), streamed_plan(2, 2), training_plan(2, 2)}) {
    std::set<size_t> alive;
    for (size_t input = 0; input < plan.slots.inputs; ++input) alive.insert(input);
    std::set<size_t> read;
    for (const Step& step : plan.timetable.steps) {
      for (const Call& call : step.calls) {
        for (const size_t slot : call.inputs) EXPECT_TRUE(alive.contains(*read.insert(slot).first));
        for (const size_t slot : call.released) alive.erase(slot);
        alive.insert(call.outputs.begin(), call.outputs.end());
      }
    }
    for (const size_t slot : read) EXPECT_EQ(alive.count(slot), std::ranges::count(plan.slots.results, slot));
  }
}

TEST(Timetable, NamesAnEdgeThatRunsAgainstTheModel) {
  TimetableBuilder builder;
  builder.append({Step::Kind::Compute, "second", 0}, {OpClass::Compute, 1});
  builder.append({Step::Kind::Compute, "first", 0}, {OpClass::Compute, 0});
  expect_error([&] { std::move(builder).schedule(Pipelining(2, true, true)); },
               "second (stage 1) must come before first (stage 0)");
}

}  // namespace
}  // namespace skewline
