#include "runtime/pipeline.h"

#include <latch>
#include <semaphore>

#include "base/fail.h"
#include "runtime/stream.h"
#include "support.h"

namespace skewline {
namespace {

using Values = Pipeline::Values;
constexpr std::chrono::seconds kPatience{20};

Trace no_trace;

Values number(int64_t value) { return {Tensor::of<int64_t>({}, {value})}; }
int64_t number_in(const Values& values) { return values[0].tensor().data<int64_t>()[0]; }

/// Appends a digit, so that the result spells the stages that were passed.
Pipeline::Stage appending(size_t lane, int digit) {
  return {lane, [digit](Values& values) { values = number(number_in(values) * 10 + digit); }};
}

TEST(Pipeline, RequestsPassEveryStageInOrder) {
  Pipeline pipeline({{}, {}}, {{appending(0, 1), appending(1, 2), appending(0, 3), appending(1, 4)}},
                    no_trace);
  std::vector<std::future<Values>> results;
  for (int request = 0; request < 300; ++request) results.push_back(pipeline.submit(number(request)));
  for (int request = 0; request < 300; ++request)
    EXPECT_EQ(number_in(results[request].get()), request * 10000 + 1234);
  EXPECT_EQ(number_in(pipeline.run(number(5))), 51234);
}

TEST(Pipeline, StagesWorkOnSuccessiveRequestsAtOnce) {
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
  Pipeline pipeline({{}, {}},
                    {{{0, meeting(1, first_is_working, second_is_working)},
                      {1, meeting(0, second_is_working, first_is_working)}}},
                    no_trace);
  std::future<Values> earlier = pipeline.submit(number(0));
  std::future<Values> later = pipeline.submit(number(1));
  EXPECT_NO_THROW(earlier.get());
  EXPECT_NO_THROW(later.get());
}

TEST(Pipeline, AStalledStageHoldsBackTheSender) {
  std::latch gate(1);
  Pipeline pipeline({{}, {}}, {{appending(0, 1), {1, [&](Values&) { gate.wait(); }}}}, no_trace);
  std::atomic<int> accepted = 0;
  std::jthread sender([&] {
    for (int request = 0; request < 20; ++request, ++accepted) pipeline.submit(number(request));
  });
  // Two in each ring, and one in the stalled stage.
  while (accepted < 5) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_EQ(accepted, 5);
  gate.count_down();
}

Pipeline::Stage failing_on(size_t lane, int64_t bad) {
  return {lane,
          [bad](Values& values) { number_in(values) == bad ? fail("request {} is bad", bad) : void(); }};
}

TEST(Pipeline, AFailingRequestFailsAlone) {
  Pipeline pipeline({{}, {}}, {{failing_on(0, 1), appending(1, 7)}}, no_trace);
  std::array results{pipeline.submit(number(0)), pipeline.submit(number(1)), pipeline.submit(number(2))};
  EXPECT_EQ(number_in(results[0].get()), 7);
  expect_error([&] { results[1].get(); }, "request 1 is bad");
  EXPECT_EQ(number_in(results[2].get()), 27);
}

TEST(Pipeline, ClosingAnswersEveryRequest) {
  std::vector<std::future<Values>> results;
  {
    Pipeline pipeline(
        {{}}, {{{0, [](Values&) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }}}}, no_trace);
    for (int request = 0; request < 3; ++request) results.push_back(pipeline.submit(number(request)));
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

TEST(Pipeline, ReplicasTakeWhateverComesWhileAnotherIsBusy) {
  std::latch gate(1);
  const auto stage = [&](size_t lane) {
    return Pipeline::Stage{lane, [&](Values& values) { number_in(values) == 0 ? gate.wait() : void(); }};
  };
  Pipeline pipeline({{}, {}}, {{stage(0), appending(0, 1)}, {stage(1), appending(1, 1)}}, no_trace);
  std::future<Values> stalled = pipeline.submit(number(0));
  for (int request = 1; request < 50; ++request)
    EXPECT_EQ(number_in(pipeline.run(number(request))), request * 10 + 1);
  EXPECT_FALSE(pipeline.is_idle());
  gate.count_down();
  EXPECT_EQ(number_in(stalled.get()), 1);
}

TEST(Pipeline, ClosingReleasesASenderWhoWaitsForRoom) {
  std::latch gate(1);
  Pipeline pipeline({{}}, {{{0, [&](Values&) { gate.wait(); }}}}, no_trace);
  std::jthread sender([&] {
    expect_error(
        [&] {
          for (;;) pipeline.submit(number(0));
        },
        "was closed");
    gate.count_down();
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  pipeline.close();
}

TEST(Pipeline, GivesAStageTheWaitingRequestsTogetherAndFailsEachAlone) {
  std::latch has_begun(1);
  std::latch all_are_queued(1);
  std::vector<size_t> groups;
  const auto work = [&](std::span<Pipeline::Job> jobs) {
    if (groups.empty()) has_begun.count_down();
    all_are_queued.wait();
    groups.push_back(jobs.size());
    for (Pipeline::Job& job : jobs) {
      if (number_in(job.values) == 2) job.failure = std::make_exception_ptr(Error("two is bad"));
    }
  };
  Pipeline pipeline({{}}, {{{.lane = 0, .work = {}, .depth = 8, .work_together = work, .group = 4}}},
                    no_trace);
  std::vector<std::future<Values>> results;
  for (int64_t request = 0; request < 7; ++request) {
    results.push_back(pipeline.submit(number(request)));
    has_begun.wait();
  }
  all_are_queued.count_down();
  expect_error([&] { results[2].get(); }, "two is bad");
  for (const int64_t request : {0, 1, 3, 4, 5, 6}) EXPECT_EQ(number_in(results[request].get()), request);
  EXPECT_EQ(groups, (std::vector<size_t>{1, 4, 2}));
}

TEST(Stream, DeliversInOrderUpToTheFirstFailure) {
  Pipeline pipeline({{}, {}}, {{failing_on(0, 40), appending(1, 0)}}, no_trace);
  int64_t sent = 0;
  int64_t received = 0;
  const auto deliver = [&](std::future<Values> result) {
    EXPECT_EQ(number_in(result.get()), 10 * received);
    ++received;
  };
  expect_error([&] { stream([&] { return pipeline.submit(number(sent++)); }, deliver, 4); },
               "request 40 is bad");
  EXPECT_EQ(received, 40);
  EXPECT_LE(sent, 48);
}

}  // namespace
}  // namespace skewline
