#include "distributed/communicator.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "base/fail.h"
#include "device/thread.h"
#include "distributed/mpi_library.h"
#include "distributed/wire_format.h"

namespace skewline {
namespace {

/// A rank's last message to each other.
constexpr int kGoodbye = 0;
constexpr int kCollective = 1;
constexpr int kFirstChannel = 2;

/// The same failure, saying where it happened.
template <class Kind, class... Others>
[[noreturn]] void blame(int rank, const std::exception_ptr& failure) try {
  std::rethrow_exception(failure);
} catch (const Kind& error) {
  fail<Kind>("rank {}: {}", rank, error.what());
} catch (...) {
  if constexpr (sizeof...(Others) > 0) blame<Others...>(rank, failure);
  throw;
}

[[noreturn]] void refuse_other_call(int64_t other, int own) {
  fail("rank {} is at another point of its program than rank {}; all must make the same calls", other, own);
}

}  // namespace

class Communicator::Progress {
 public:
  Progress() {
    MPI_Request made = MPI_REQUEST_NULL;
    mpi_.comm_idup(MPI_COMM_WORLD, &communicator_, &made);
    mpi_.await(made);
    mpi_.comm_rank(communicator_, &rank);
    mpi_.comm_size(communicator_, &size);
    has_left_.resize(size);
    thread_.emplace([this] { serve(); });
  }

  ~Progress() {
    leave();
    thread_.reset();
    mpi_.comm_free(&communicator_);
  }

  void send(int to, int tag, Message message) {
    const std::scoped_lock lock(mutex_);
    if (has_left_[rank]) return;
    if (to == rank) {
      inboxes_[{rank, tag}].emplace_back(std::move(message));
      has_arrived_.notify_all();
    } else {
      outbox_.push_back({to, tag, std::move(message)});
      has_sends_.notify_one();
    }
  }

  Message receive(int from, int tag) {
    std::unique_lock lock(mutex_);
    Inbox& inbox = inboxes_[{from, tag}];
    has_arrived_.wait(lock, [&] {
      return has_left_[rank] || (inbox.empty() ? has_left_[from] != 0 : inbox.front().has_value());
    });
    if (has_left_[rank] || inbox.empty())
      fail<RankHasLeft>("rank {} has left the job", has_left_[rank] ? rank : from);
    Message message = std::move(*inbox.front());
    inbox.pop_front();
    return message;
  }

  void leave() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(has_left_[rank], 1)) return;
    for (int other = 0; other < size; ++other) {
      if (other != rank) outbox_.push_back({other, kGoodbye});
    }
    has_sends_.notify_one();
    has_arrived_.notify_all();
  }

  int rank = 0;
  int size = 0;

 private:
  /// A message has its place from when it is announced, so that a small one cannot overtake a large one.
  using Inbox = std::deque<std::optional<Message>>;
  struct PendingSend {
    int to;
    int tag;
    Message message{};
  };
  struct Transfer {
    std::string bytes;
    /// Null for a send.
    std::optional<Message>* place = nullptr;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void serve() {
    for (BackOff back_off;;) {
      const bool has_sent = start_sends();
      const bool has_heard = start_receives();
      const bool has_finished = finish_transfers();
      if (has_sent || has_heard || has_finished) back_off.reset();
      std::unique_lock lock(mutex_);
      if (outbox_.empty() && transfers_.empty() && std::ranges::count(has_left_, 1) == size) return;
      // MPI moves the pieces of a long message only while it is polled.
      constexpr std::chrono::nanoseconds kLongestDuringTransfer = std::chrono::microseconds(250);
      const auto pause = back_off.pause();
      has_sends_.wait_for(lock, transfers_.empty() ? pause : std::min(pause, kLongestDuringTransfer),
                          [&] { return !outbox_.empty(); });
    }
  }

  bool start_sends() {
    std::unique_lock lock(mutex_);
    const std::vector<PendingSend> sends = std::exchange(outbox_, {});
    lock.unlock();
    for (const PendingSend& pending : sends) {
      Transfer& transfer = transfers_.emplace_back(encode_message(pending.message));
      mpi_.isend(transfer.bytes.data(), std::ssize(transfer.bytes), MPI_BYTE, pending.to, pending.tag,
                 communicator_, &transfer.request);
    }
    return !sends.empty();
  }

  bool start_receives() {
    for (bool has_heard = false;; has_heard = true) {
      int is_there = 0;
      MPI_Message probed = MPI_MESSAGE_NULL;
      MPI_Status status;
      mpi_.improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator_, &is_there, &probed, &status);
      if (is_there == 0) return has_heard;
      MPI_Count count = 0;
      mpi_.get_count(&status, MPI_BYTE, &count);
      Transfer& transfer = transfers_.emplace_back(std::string(count, '\0'));
      mpi_.imrecv(transfer.bytes.data(), count, MPI_BYTE, &probed, &transfer.request);
      const std::scoped_lock lock(mutex_);
      transfer.place = &inboxes_[{status.MPI_SOURCE, status.MPI_TAG}].emplace_back();
      if (status.MPI_TAG == kGoodbye) has_left_[status.MPI_SOURCE] = 1;
    }
  }

  bool finish_transfers() {
    return transfers_.remove_if([&](Transfer& transfer) {
      if (!mpi_.is_done(transfer.request)) return false;
      if (!transfer.place) return true;
      Message message = decode_message(transfer.bytes);
      const std::scoped_lock lock(mutex_);
      *transfer.place = std::move(message);
      has_arrived_.notify_all();
      return true;
    }) > 0;
  }

  const MpiLibrary& mpi_ = MpiLibrary::started();
  MPI_Comm communicator_ = MPI_COMM_NULL;
  /// Only the progress thread touches these.
  std::list<Transfer> transfers_;

  std::mutex mutex_;
  std::condition_variable has_sends_;
  std::condition_variable has_arrived_;
  std::vector<PendingSend> outbox_;
  /// By sender and tag.
  std::map<std::pair<int, int>, Inbox> inboxes_;
  std::vector<char> has_left_;
  std::optional<Thread> thread_;
};

Communicator::Communicator() : progress_(std::make_unique<Progress>()) {}
Communicator::~Communicator() = default;

std::string Communicator::library_version() { return MpiLibrary::open().version(); }

int Communicator::rank() const { return progress_->rank; }
int Communicator::size() const { return progress_->size; }
void Communicator::leave() { progress_->leave(); }

void Communicator::send(int to, int channel, Message message) {
  progress_->send(to, kFirstChannel + channel, std::move(message));
}

Message Communicator::receive(int from, int channel) {
  return progress_->receive(from, kFirstChannel + channel);
}

std::vector<Message> Communicator::exchange(const Message& own) {
  for (int other = 0; other < size(); ++other) progress_->send(other, kCollective, own);
  std::vector<Message> all(size());
  for (int other = 0; other < size(); ++other) all[other] = progress_->receive(other, kCollective);
  return all;
}

std::vector<std::string> Communicator::share(const std::string& own) {
  std::vector<std::string> all;
  for (const Message& message : exchange({{Tensor::of_strings({}, {own})}})) {
    if (message.values.empty()) refuse_other_call(std::ssize(all), rank());
    all.push_back(message.values[0].tensor().strings().at(0));
  }
  return all;
}

void Communicator::agree(FunctionRef<void()> work) {
  Message own;
  try {
    work();
  } catch (...) {
    own.failure = std::current_exception();
  }
  const std::vector<Message> all = exchange(own);
  const auto sharing =
      std::ranges::find_if(all, [](const Message& message) { return !message.values.empty(); });
  if (sharing != all.end()) refuse_other_call(sharing - all.begin(), rank());
  const auto has_failed = [](const Message& message) { return message.failure != nullptr; };
  const auto first = std::ranges::find_if(all, has_failed);
  if (first == all.end()) return;
  if (std::ranges::all_of(all, has_failed)) std::rethrow_exception(own.failure);
  blame<OptionError, ModelError, InputError, Error>(static_cast<int>(first - all.begin()), first->failure);
}

}  // namespace skewline
