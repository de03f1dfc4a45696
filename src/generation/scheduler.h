#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "device/thread.h"
#include "generation/decoder.h"
#include "generation/sampler.h"

namespace skewline::generation {

/// One generation, from its prompt to its reader.
struct Job {
  // Only the scheduler's thread touches these.
  Sequence sequence;
  Sampler sampler;
  std::vector<Token> stop_tokens;
  /// The length at which it ends, and why.
  size_t most_tokens;
  StopReason limit;
  int64_t last_step = 0;
  bool is_in_flight = false;
  /// A step that it shared has failed, and whose fault that was is still to be seen.
  bool runs_alone = false;

  // The scheduler's mutex guards these.
  std::deque<Token> unread{};
  StopReason stop_reason = StopReason::None;
  std::exception_ptr failure{};
  std::optional<size_t> reused{};
  std::condition_variable has_news{};
};

/// Continuous batching. A thread forms each step from the jobs that there are at that time, runs it, and
/// draws their next tokens. It alone calls the decoder, which must outlive `close`.
class Scheduler {
 public:
  explicit Scheduler(Decoder& decoder);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() { close(); }

  void add(std::shared_ptr<Job> job);

  // These serve `Generation`.
  std::optional<Token> next(Job& job);
  bool wait_for(Job& job, std::chrono::milliseconds time);
  void cancel(Job& job);
  StopReason stop_reason(const Job& job) const;
  size_t reused(const Job& job) const;

  /// Waits for the steps in flight, and fails the jobs that have not ended.
  void close();

 private:
  struct Batch {
    std::vector<Job*> jobs;
    std::vector<Piece> pieces;
    Decoder::Step step;
  };

  void serve();
  Batch form_batch();
  bool make_room(Job& job);
  void launch(Batch& batch);
  void finish(const Batch& batch);
  static void deliver(Job& job, Token token);
  static void end(Job& job, StopReason reason, std::exception_ptr failure = {});

  Decoder& decoder_;
  const Decoder::Limits limits_;
  int64_t steps_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  /// In the order of their arrival.
  std::vector<std::shared_ptr<Job>> jobs_;
  bool is_closed_ = false;
  std::once_flag joined_;
  std::optional<Thread> thread_;
};

}  // namespace skewline::generation
