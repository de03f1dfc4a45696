#include <random>
#include <thread>

#include "planner/sample_plans.h"
#include "runtime/executor.h"

namespace skewline {
namespace {

/// Notes when each step of each iteration begins and ends, on a clock that all lanes share.
class Recorder : public Executor::Work {
 public:
  struct Span {
    int begin;
    int end;
    std::thread::id thread;
  };

  void run(size_t, size_t step, int64_t iteration, Iteration&) override {
    std::unique_lock lock(mutex_);
    const int begin = clock_++;
    // Steps of unequal length let lanes run as far ahead as they may.
    const std::chrono::microseconds length(random_() % 4 == 0 ? 400 : 0);
    lock.unlock();
    std::this_thread::sleep_for(length);
    lock.lock();
    EXPECT_TRUE(
        spans.emplace(std::pair(step, iteration), Span{begin, clock_++, std::this_thread::get_id()}).second);
  }

  std::map<std::pair<size_t, int64_t>, Span> spans;

 private:
  std::mutex mutex_;
  std::mt19937 random_{3};
  int clock_ = 0;
};

void expect_within_depths(const Timetable& timetable, const Recorder& recorder, int requests) {
  // By buffer, and then by time.
  std::vector<std::map<int, int>> changes(timetable.buffers.size());
  for (const StepEdge& edge : timetable.edges) {
    if (edge.from == 0 || edge.to + 1 == timetable.steps.size()) continue;
    for (int request = 0; request < requests; ++request) {
      const Recorder::Span& writer = recorder.spans.at({edge.from, request});
      const Recorder::Span& reader = recorder.spans.at({edge.to, request});
      EXPECT_LT(writer.end, reader.begin);
      if (!edge.buffer) continue;
      ++changes[*edge.buffer][writer.begin];
      --changes[*edge.buffer][reader.end];
    }
  }
  for (size_t buffer = 0; buffer < changes.size(); ++buffer) {
    for (int taken = 0; const auto& [time, change] : changes[buffer])
      EXPECT_LE(taken += change, timetable.buffers[buffer].depth) << timetable.buffers[buffer].name;
  }
}

void expect_kept_on_real_lanes(const Timetable& timetable) {
  for (const int requests : {1, 2, 24}) {
    Recorder recorder;
    Trace trace;
    Executor executor(timetable, recorder, trace);
    std::future<Values> last;
    for (int request = 0; request < requests; ++request) last = executor.submit({});
    ASSERT_EQ(last.wait_for(std::chrono::seconds(20)), std::future_status::ready);

    ASSERT_EQ(recorder.spans.size(), (timetable.steps.size() - 2) * requests);
    expect_within_depths(timetable, recorder, requests);
    std::map<size_t, std::thread::id> threads;
    for (const auto& [instance, span] : recorder.spans) {
      const auto [step, iteration] = instance;
      EXPECT_EQ(threads.try_emplace(timetable.steps[step].lane, span.thread).first->second, span.thread);
      EXPECT_TRUE(iteration == 0 || recorder.spans.at({step, iteration - 1}).end < span.begin);
    }
  }
}

TEST(Lanes, KeepToPipelining) {
  for (const int devices : {4, 2, 1}) expect_kept_on_real_lanes(pipelined_plan(4, devices).timetable);
}

TEST(Lanes, KeepToIoOverlap) { expect_kept_on_real_lanes(overlapped_timetable()); }

TEST(Lanes, KeepToWeightPrefetch) {
  for (const auto& [stages, pieces] : {std::pair{1, 1}, {1, 5}, {3, 2}})
    expect_kept_on_real_lanes(streamed_plan(stages, pieces).timetable);
}

TEST(Lanes, KeepToOneForwardOneBackward) {
  for (const int devices : {4, 2, 1}) expect_kept_on_real_lanes(training_plan(4, devices).timetable);
  expect_kept_on_real_lanes(training_plan(3, 1, train::RankPlace{0, 1}).timetable);
}

TEST(Lanes, KeepToInterleavedStages) {
  for (const auto& [stages, devices] : {std::pair{4, 2}, {6, 2}, {5, 3}})
    expect_kept_on_real_lanes(training_plan(stages, devices, {}, train::Pipeline::Interleaved).timetable);
}

TEST(Lanes, KeepToZeroBubble) {
  constexpr auto kZeroBubble = train::Pipeline::ZeroBubble;
  for (const int devices : {4, 2, 1})
    expect_kept_on_real_lanes(training_plan(4, devices, {}, kZeroBubble).timetable);
  expect_kept_on_real_lanes(training_plan(3, 1, train::RankPlace{0, 1}, kZeroBubble).timetable);
}

}  // namespace
}  // namespace skewline
