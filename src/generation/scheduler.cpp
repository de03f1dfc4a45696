#include "generation/scheduler.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"

namespace skewline::generation {
namespace {

/// A job pauses when its reader is so many tokens behind.
constexpr size_t kMostUnread = 16;
/// Few tokens of prompts go into a step with those of other users, who wait for them.
constexpr size_t kPromptChunkInCompany = 64;

bool has_ended(const Job& job) { return job.stop_reason != StopReason::None; }
bool is_paused(const Job& job) { return job.unread.size() >= kMostUnread; }
bool has_answer(const Job& job) { return !job.unread.empty() || has_ended(job); }

void drop_cache(Sequence& sequence) {
  sequence.cache.reset();
  sequence.computed = 0;
}

}  // namespace

Scheduler::Scheduler(Decoder& decoder) : decoder_(decoder), limits_(decoder.limits()) {
  thread_.emplace([this] { serve(); });
}

void Scheduler::add(std::shared_ptr<Job> job) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) fail("the language model was closed");
  if (job->sequence.tokens.size() >= job->most_tokens) return end(*job, job->limit);
  jobs_.push_back(std::move(job));
  has_work_.notify_one();
}

std::optional<Token> Scheduler::next(Job& job) {
  std::unique_lock lock(mutex_);
  job.has_news.wait(lock, [&] { return has_answer(job); });
  if (job.unread.empty()) {
    if (job.failure) std::rethrow_exception(job.failure);
    return std::nullopt;
  }
  if (is_paused(job)) has_work_.notify_one();
  const Token token = job.unread.front();
  job.unread.pop_front();
  return token;
}

bool Scheduler::wait_for(Job& job, std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  return job.has_news.wait_for(lock, time, [&] { return has_answer(job); });
}

void Scheduler::cancel(Job& job) {
  const std::scoped_lock lock(mutex_);
  if (has_ended(job) && job.unread.empty()) return;
  job.unread.clear();
  job.stop_reason = StopReason::None;
  end(job, StopReason::Cancelled);
  has_work_.notify_one();
}

StopReason Scheduler::stop_reason(const Job& job) const {
  const std::scoped_lock lock(mutex_);
  return job.unread.empty() ? job.stop_reason : StopReason::None;
}

size_t Scheduler::reused(const Job& job) const {
  const std::scoped_lock lock(mutex_);
  return job.reused.value_or(0);
}

void Scheduler::close() {
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    has_work_.notify_one();
  }
  std::call_once(joined_, [this] { thread_.reset(); });
}

void Scheduler::end(Job& job, StopReason reason, std::exception_ptr failure) {
  if (has_ended(job)) return;
  job.stop_reason = reason;
  job.failure = std::move(failure);
  job.has_news.notify_all();
}

void Scheduler::serve() {
  std::deque<Batch> in_flight;
  for (;;) {
    Batch batch;
    {
      std::unique_lock lock(mutex_);
      std::erase_if(jobs_, [&](const std::shared_ptr<Job>& job) {
        if (is_closed_)
          end(*job, StopReason::Failed, std::make_exception_ptr(Error("the language model was closed")));
        const bool goes = has_ended(*job) && !job->is_in_flight;
        if (goes) job->sequence = {};
        return goes;
      });
      if (is_closed_ && in_flight.empty()) return;
      if (in_flight.size() < limits_.steps_in_flight) batch = form_batch();
      if (batch.jobs.empty() && in_flight.empty()) {
        has_work_.wait(lock);
        continue;
      }
    }
    if (batch.jobs.empty()) {
      finish(in_flight.front());
      in_flight.pop_front();
    } else {
      launch(in_flight.emplace_back(std::move(batch)));
    }
  }
}

/// Whoever has waited longest goes first. With several stages, the jobs are shared out among as many steps.
Scheduler::Batch Scheduler::form_batch() {
  std::vector<Job*> ready;
  size_t active = 0;
  size_t prompt_tokens = limits_.prompt_tokens;
  for (const std::shared_ptr<Job>& job : jobs_) {
    if (has_ended(*job) || is_paused(*job)) continue;
    ++active;
    if (job->sequence.cache && job->sequence.waiting() == 1)
      prompt_tokens = std::min(prompt_tokens, kPromptChunkInCompany);
    if (!job->is_in_flight) ready.push_back(job.get());
  }
  std::ranges::stable_sort(ready, {}, &Job::last_step);
  const size_t most = std::min(limits_.sequences_in_step, divide_up(active, limits_.steps_in_flight));

  Batch batch;
  // Short prompts must not take for ever the room that a long one waits for.
  bool admits = true;
  for (Job* job : ready) {
    Sequence& sequence = job->sequence;
    const bool is_new = !sequence.cache;
    if ((job->runs_alone && !batch.jobs.empty()) || (is_new && (!admits || prompt_tokens == 0))) continue;
    if (!make_room(*job)) {
      admits = false;
      continue;
    }
    if (!job->reused) job->reused = sequence.computed;
    size_t count = sequence.waiting();
    if (count > 1 && limits_.splits_prompts) prompt_tokens -= count = std::min(count, prompt_tokens);
    if (count == 0) continue;
    job->is_in_flight = true;
    job->last_step = ++steps_;
    batch.jobs.push_back(job);
    batch.pieces.push_back({&sequence, count});
    if (job->runs_alone || batch.jobs.size() == most) break;
  }
  return batch;
}

/// Room is taken from jobs that nobody reads, and for one that has started also from those that came later.
/// They compute their tokens again when there is room for them.
bool Scheduler::make_room(Job& job) {
  while (!decoder_.reserve(job.sequence)) {
    Job* loser = nullptr;
    bool is_later = false;
    for (const std::shared_ptr<Job>& other : jobs_) {
      const bool holds_room = other->sequence.cache && !other->is_in_flight;
      if (holds_room &&
          (is_paused(*other) || (is_later && job.sequence.cache && !(loser && is_paused(*loser)))))
        loser = other.get();
      is_later = is_later || other.get() == &job;
    }
    if (!loser) return false;
    drop_cache(loser->sequence);
  }
  return true;
}

void Scheduler::launch(Batch& batch) try { batch.step = decoder_.start(batch.pieces); } catch (...) {
  batch.step = [failure = std::current_exception()]() -> Tensor { std::rethrow_exception(failure); };
}

void Scheduler::finish(const Batch& batch) {
  for (Job* job : batch.jobs) job->is_in_flight = job->runs_alone = false;
  const auto give_up = [&](Job& job) {
    const std::scoped_lock lock(mutex_);
    end(job, StopReason::Failed, std::current_exception());
  };
  Tensor logits;
  try {
    logits = batch.step();
  } catch (...) {
    for (Job* job : batch.jobs) job->runs_alone = true;
    if (batch.jobs.size() == 1) give_up(*batch.jobs.front());
    return;
  }
  std::vector<std::pair<Job*, Token>> chosen;
  for (size_t index = 0, row = 0; index < batch.jobs.size(); ++index) {
    Job& job = *batch.jobs[index];
    decoder_.commit(batch.pieces[index]);
    if (job.sequence.waiting() > 0) continue;
    try {
      const auto width = static_cast<size_t>(logits.shape().back());
      chosen.emplace_back(&job, job.sampler.choose(logits.mutable_data<float>().subspan(row++ * width, width),
                                                   job.sequence.tokens));
    } catch (...) {
      give_up(job);
    }
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [job, token] : chosen) deliver(*job, token);
}

void Scheduler::deliver(Job& job, Token token) {
  if (has_ended(job)) return;
  if (std::ranges::count(job.stop_tokens, token) > 0) return end(job, StopReason::StopToken);
  job.sequence.tokens.push_back(token);
  job.unread.push_back(token);
  job.has_news.notify_all();
  if (job.sequence.tokens.size() >= job.most_tokens) end(job, job.limit);
}

}  // namespace skewline::generation
