#include "runtime/executor.h"

#include <latch>
#include <semaphore>
#include <thread>

#include "base/fail.h"
#include "runtime/stream.h"
#include "support.h"

namespace skewline {
namespace {

constexpr std::chrono::seconds kPatience{20};

Values number(int64_t value) { return {Tensor::of<int64_t>({}, {value})}; }
int64_t number_in(const Values& values) { return values[0].tensor().data<int64_t>()[0]; }

struct Stage {
  size_t lane;
  std::function<void(Values&)> work;
};

struct Layout {
  size_t replicas = 1;
  size_t group = 1;
  bool is_speculative = false;
};

/// A pipeline whose stages are functions.
class Stages : Executor::Work {
 public:
  explicit Stages(std::vector<Stage> stages, Layout layout = {})
      : stages_(std::move(stages)), timetable_(timetable_of(stages_, layout)) {}

  Executor* operator->() { return &executor_; }

  std::function<void()> on_rewind = [] {};
  std::function<void(size_t)> on_iteration = [](size_t /*requests*/) {};

 private:
  static Timetable timetable_of(const std::vector<Stage>& stages, Layout layout) {
    TimetableBuilder builder;
    builder.append({Step::Kind::Load, "load"}, {OpClass::IoBefore});
    int count = 0;
    for (const Stage& stage : stages)
      builder.append({Step::Kind::Compute, "stage", stage.lane}, {OpClass::Compute, count++});
    builder.append({Step::Kind::Store, "store"}, {OpClass::IoAfter, count - 1});
    Timetable timetable = std::move(builder).schedule(Pipelining(count, true, true));
    timetable.lanes.assign(layout.replicas,
                           std::vector<Lane>(std::ranges::max(stages, {}, &Stage::lane).lane + 1));
    timetable.group = layout.group;
    timetable.is_speculative = layout.is_speculative;
    return timetable;
  }

  void run(size_t, size_t step, int64_t, Iteration& requests) override {
    on_iteration(requests.size());
    for (Request& request : requests) request.attempt([&] { stages_[step - 1].work(request.values); });
  }
  void rewind() override { on_rewind(); }

  std::vector<Stage> stages_;
  Timetable timetable_;
  Trace trace_;
  Executor executor_{timetable_, *this, trace_};
};

/// Appends a digit, so that the result spells the stages that were passed.
Stage appending(size_t lane, int digit) {
  return {lane, [digit](Values& values) { values = number(number_in(values) * 10 + digit); }};
}

Stage failing_on(size_t lane, int64_t bad) {
  return {lane,
          [bad](Values& values) { number_in(values) == bad ? fail("request {} is bad", bad) : void(); }};
}

TEST(Executor, RequestsPassEveryStageInOrder) {
  Stages stages({appending(0, 1), appending(1, 2), appending(0, 3), appending(1, 4)});
  std::vector<std::future<Values>> results;
  for (int request = 0; request < 300; ++request) results.push_back(stages->submit(number(request)));
  for (int request = 0; request < 300; ++request)
    EXPECT_EQ(number_in(results[request].get()), request * 10000 + 1234);
  EXPECT_EQ(number_in(stages->run(number(5))), 51234);
}

TEST(Executor, StagesWorkOnSuccessiveRequestsAtOnce) {
  // Each side waits for the other, so this ends well only if they overlap.
  std::binary_semaphore first_is_working(0);
  std::binary_semaphore second_is_working(0);
  const auto meeting = [](int64_t request, std::binary_semaphore& mine, std::binary_semaphore& theirs) {
    return [request, &mine, &theirs](Values& values) {
      if (number_in(values) != request) return;
      mine.release();
      if (!theirs.try_acquire_for(kPatience)) fail("the other stage never came");
    };
  };
  Stages stages({{0, meeting(1, first_is_working, second_is_working)},
                 {1, meeting(0, second_is_working, first_is_working)}});
  std::future<Values> earlier = stages->submit(number(0));
  std::future<Values> later = stages->submit(number(1));
  EXPECT_NO_THROW(earlier.get());
  EXPECT_NO_THROW(later.get());
}

TEST(Executor, AStalledStageHoldsBackTheSender) {
  std::latch gate(1);
  Stages stages({appending(0, 1), {1, [&](Values&) { gate.wait(); }}});
  std::atomic<int> accepted = 0;
  std::jthread sender([&] {
    for (int request = 0; request < 20; ++request, ++accepted) stages->submit(number(request));
  });
  // Two wait before each stage, and one is in the stalled stage.
  while (accepted < 5) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_EQ(accepted, 5);
  gate.count_down();
}

TEST(Executor, AFailingRequestFailsAlone) {
  Stages stages({failing_on(0, 1), appending(1, 7)});
  std::array results{stages->submit(number(0)), stages->submit(number(1)), stages->submit(number(2))};
  EXPECT_EQ(number_in(results[0].get()), 7);
  expect_error([&] { results[1].get(); }, "request 1 is bad");
  EXPECT_EQ(number_in(results[2].get()), 27);
}

TEST(Executor, RequestsThatBuiltOnAFailedOneStartAgain) {
  // The first stage keeps a running sum, which counts only when the last has let the request through.
  int64_t sum = 0;
  int64_t committed = 0;
  const auto add = [&](Values& values) { values.push_back(number(sum += number_in(values)).front()); };
  const auto commit = [&](Values& values) {
    if (number_in(values) % 7 == 0) fail("a multiple of seven");
    committed = number_in(values = {values[1]});
  };
  Stages stages({{0, add}, {1, [](Values&) { std::this_thread::yield(); }}, {2, commit}},
                {.is_speculative = true});
  stages.on_rewind = [&] { sum = committed; };
  std::vector<std::future<Values>> results;
  for (int request = 1; request <= 200; ++request) results.push_back(stages->submit(number(request)));
  for (int request = 1, wanted = 0; request <= 200; ++request) {
    if (request % 7 == 0)
      expect_error([&] { results[request - 1].get(); }, "seven");
    else
      EXPECT_EQ(number_in(results[request - 1].get()), wanted += request);
  }
}

TEST(Executor, ClosingAnswersEveryRequest) {
  std::vector<std::future<Values>> results;
  {
    const Stage slow{0, [](Values&) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }};
    Stages stages({slow, slow});
    for (int request = 0; request < 3; ++request) results.push_back(stages->submit(number(request)));
  }
  for (std::future<Values>& result : results) {
    ASSERT_EQ(result.wait_for(std::chrono::seconds(0)), std::future_status::ready);
    try {
      result.get();
    } catch (const Error& error) {
      EXPECT_STREQ(error.what(), "the session was closed");
    }
  }
}

TEST(Executor, ClosingWaitsForAStepOnTheCallersThread) {
  std::latch has_begun(1);
  std::atomic<bool> has_ended = false;
  Stages stages({{0, [&](Values&) {
                    has_begun.count_down();
                    std::this_thread::sleep_for(std::chrono::milliseconds(50));
                    has_ended = true;
                  }}});
  const std::jthread caller([&] { stages->run(number(0)); });
  has_begun.wait();
  stages->close();
  EXPECT_TRUE(has_ended);
  expect_error([&] { stages->run(number(0)); }, "was closed");
}

TEST(Executor, ReplicasTakeWhateverComesWhileAnotherIsBusy) {
  std::latch gate(1);
  std::latch is_stalled(1);
  const auto stall_on_zero = [&](Values& values) {
    if (number_in(values) != 0) return;
    is_stalled.count_down();
    gate.wait();
  };
  Stages stages({{0, stall_on_zero}, appending(0, 1)}, {.replicas = 2});
  std::future<Values> stalled = stages->submit(number(0));
  is_stalled.wait();
  for (int request = 1; request < 50; ++request)
    EXPECT_EQ(number_in(stages->run(number(request))), request * 10 + 1);
  EXPECT_FALSE(stages->is_idle());
  gate.count_down();
  EXPECT_EQ(number_in(stalled.get()), 1);
}

TEST(Executor, ClosingReleasesASenderWhoWaitsForRoom) {
  std::latch gate(1);
  Stages stages({{0, [&](Values&) { gate.wait(); }}});
  std::jthread sender([&] {
    expect_error(
        [&] {
          for (;;) stages->submit(number(0));
        },
        "was closed");
    gate.count_down();
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  stages->close();
}

TEST(Executor, GivesAStepTheWaitingRequestsTogetherAndFailsEachAlone) {
  std::latch has_begun(1);
  std::latch all_are_queued(1);
  std::vector<size_t> groups;
  Stages stages({failing_on(0, 2)}, {.group = 4});
  stages.on_iteration = [&](size_t requests) {
    if (groups.empty()) has_begun.count_down();
    all_are_queued.wait();
    groups.push_back(requests);
  };
  std::vector<std::future<Values>> results;
  for (int64_t request = 0; request < 5; ++request) {
    results.push_back(stages->submit(number(request)));
    has_begun.wait();
  }
  all_are_queued.count_down();
  expect_error([&] { results[2].get(); }, "request 2 is bad");
  for (const int64_t request : {0, 1, 3, 4}) EXPECT_EQ(number_in(results[request].get()), request);
  EXPECT_EQ(groups, (std::vector<size_t>{1, 4}));
}

TEST(Stream, DeliversInOrderUpToTheFirstFailure) {
  Stages stages({failing_on(0, 40), appending(1, 0)});
  int64_t sent = 0;
  int64_t received = 0;
  const auto deliver = [&](std::future<Values> result) {
    EXPECT_EQ(number_in(result.get()), 10 * received);
    ++received;
  };
  expect_error([&] { stream([&] { return stages->submit(number(sent++)); }, deliver, 4); },
               "request 40 is bad");
  EXPECT_EQ(received, 40);
  EXPECT_LE(sent, 48);
}

}  // namespace
}  // namespace skewline
