#include "distributed/ranks.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "base/fail.h"
#include "distributed/mpi_library.h"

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

}  // namespace

class Ranks::Lane {
 public:
  Lane() {
    MPI_Request made = MPI_REQUEST_NULL;
    mpi_.comm_idup(MPI_COMM_WORLD, &communicator_, &made);
    mpi_.await(made);
    mpi_.comm_rank(communicator_, &rank);
    mpi_.comm_size(communicator_, &size);
    has_left_.resize(size);
    thread_ = std::thread(&Lane::serve, this);
  }

  ~Lane() {
    leave();
    thread_.join();
    mpi_.comm_free(&communicator_);
  }

  void send(int to, int tag, Parcel parcel) {
    const std::scoped_lock lock(mutex_);
    if (has_left_[rank]) return;
    if (to == rank) {
      inboxes_[{rank, tag}].emplace_back(std::move(parcel));
      has_arrived_.notify_all();
    } else {
      outbox_.push_back({to, tag, std::move(parcel)});
      has_mail_.notify_one();
    }
  }

  Parcel receive(int from, int tag) {
    std::unique_lock lock(mutex_);
    Inbox& inbox = inboxes_[{from, tag}];
    has_arrived_.wait(lock, [&] {
      return has_left_[rank] || (inbox.empty() ? has_left_[from] != 0 : inbox.front().has_value());
    });
    if (has_left_[rank] || inbox.empty())
      fail<RankHasLeft>("rank {} has left the job", has_left_[rank] ? rank : from);
    Parcel parcel = std::move(*inbox.front());
    inbox.pop_front();
    return parcel;
  }

  void leave() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(has_left_[rank], 1)) return;
    for (int other = 0; other < size; ++other) {
      if (other != rank) outbox_.push_back({other, kGoodbye});
    }
    has_mail_.notify_one();
    has_arrived_.notify_all();
  }

  int rank = 0;
  int size = 0;

 private:
  /// A parcel has its place from when it is announced, so that a small one cannot overtake a large one.
  using Inbox = std::deque<std::optional<Parcel>>;
  struct Letter {
    int to;
    int tag;
    Parcel parcel{};
  };
  struct Transfer {
    std::string bytes;
    /// Null for a send.
    std::optional<Parcel>* place = nullptr;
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
      has_mail_.wait_for(lock, transfers_.empty() ? pause : std::min(pause, kLongestDuringTransfer),
                         [&] { return !outbox_.empty(); });
    }
  }

  bool start_sends() {
    std::unique_lock lock(mutex_);
    const std::vector<Letter> letters = std::exchange(outbox_, {});
    lock.unlock();
    for (const Letter& letter : letters) {
      Transfer& transfer = transfers_.emplace_back(encode_parcel(letter.parcel));
      mpi_.isend(transfer.bytes.data(), std::ssize(transfer.bytes), MPI_BYTE, letter.to, letter.tag,
                 communicator_, &transfer.request);
    }
    return !letters.empty();
  }

  bool start_receives() {
    for (bool has_heard = false;; has_heard = true) {
      int is_there = 0;
      MPI_Message message = MPI_MESSAGE_NULL;
      MPI_Status status;
      mpi_.improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator_, &is_there, &message, &status);
      if (is_there == 0) return has_heard;
      MPI_Count count = 0;
      mpi_.get_count(&status, MPI_BYTE, &count);
      Transfer& transfer = transfers_.emplace_back(std::string(count, '\0'));
      mpi_.imrecv(transfer.bytes.data(), count, MPI_BYTE, &message, &transfer.request);
      const std::scoped_lock lock(mutex_);
      transfer.place = &inboxes_[{status.MPI_SOURCE, status.MPI_TAG}].emplace_back();
      if (status.MPI_TAG == kGoodbye) has_left_[status.MPI_SOURCE] = 1;
    }
  }

  bool finish_transfers() {
    return transfers_.remove_if([&](Transfer& transfer) {
      if (!mpi_.is_done(transfer.request)) return false;
      if (!transfer.place) return true;
      Parcel parcel = decode_parcel(transfer.bytes);
      const std::scoped_lock lock(mutex_);
      *transfer.place = std::move(parcel);
      has_arrived_.notify_all();
      return true;
    }) > 0;
  }

  const MpiLibrary& mpi_ = MpiLibrary::started();
  MPI_Comm communicator_ = MPI_COMM_NULL;
  /// Only the lane touches these.
  std::list<Transfer> transfers_;

  std::mutex mutex_;
  std::condition_variable has_mail_;
  std::condition_variable has_arrived_;
  std::vector<Letter> outbox_;
  /// By sender and tag.
  std::map<std::pair<int, int>, Inbox> inboxes_;
  std::vector<char> has_left_;
  std::thread thread_;
};

Ranks::Ranks() : lane_(std::make_unique<Lane>()) {}
Ranks::~Ranks() = default;

std::string Ranks::library_version() { return MpiLibrary::open().version(); }

int Ranks::rank() const { return lane_->rank; }
int Ranks::size() const { return lane_->size; }
void Ranks::leave() { lane_->leave(); }

void Ranks::send(int to, int channel, Parcel parcel) {
  lane_->send(to, kFirstChannel + channel, std::move(parcel));
}

Parcel Ranks::receive(int from, int channel) { return lane_->receive(from, kFirstChannel + channel); }

std::vector<Parcel> Ranks::exchange(const Parcel& own) {
  for (int other = 0; other < size(); ++other) lane_->send(other, kCollective, own);
  std::vector<Parcel> all(size());
  for (int other = 0; other < size(); ++other) all[other] = lane_->receive(other, kCollective);
  return all;
}

std::vector<std::string> Ranks::share(const std::string& own) {
  std::vector<std::string> all;
  for (const Parcel& parcel : exchange({{Tensor::of_strings({}, {own})}}))
    all.push_back(parcel.values.at(0).tensor().strings().at(0));
  return all;
}

void Ranks::agree(FunctionRef<void()> work) {
  Parcel own;
  try {
    work();
  } catch (...) {
    own.failure = std::current_exception();
  }
  const std::vector<Parcel> all = exchange(own);
  const auto has_failed = [](const Parcel& parcel) { return parcel.failure != nullptr; };
  const auto first = std::ranges::find_if(all, has_failed);
  if (first == all.end()) return;
  if (std::ranges::all_of(all, has_failed)) std::rethrow_exception(own.failure);
  blame<OptionError, ModelError, InputError, Error>(static_cast<int>(first - all.begin()), first->failure);
}

}  // namespace skewline
