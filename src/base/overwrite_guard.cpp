#include "base/overwrite_guard.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#include <cerrno>
#include <csignal>
#include <mutex>

namespace skewline {
namespace {

// A process ignores this signal by default, so one that resets its handlers comes to no harm.
constexpr int kLeaseSignal = SIGURG;

using Handler = void (*)(int, siginfo_t*, void*);

void install(int signal, Handler handler, struct sigaction& displaced) {
  struct sigaction action{};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigaddset(&action.sa_mask, kLeaseSignal);
  sigaction(signal, &action, &displaced);
}

/// Returns false if the displaced action is no function.
bool pass_on(const struct sigaction& displaced, int signal, siginfo_t* info, void* context) {
  if (displaced.sa_handler == SIG_DFL || displaced.sa_handler == SIG_IGN) return false;
  if ((displaced.sa_flags & SA_SIGINFO) != 0)
    displaced.sa_sigaction(signal, info, context);
  else
    displaced.sa_handler(signal);
  return true;
}

/// A model may have a file for each tensor, and the program needs descriptors too.
bool can_spare(const Descriptor& file) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(file.get()) < limit.rlim_cur / 2;
}

bool copy_bytes(int source, const Descriptor& target, size_t size) {
  for (off_t done = 0; std::cmp_less(done, size);) {
    if (!target || sendfile(target.get(), source, &done, size - done) <= 0) return false;
  }
  return true;
}

bool map_over(std::span<const std::byte> mapping, int flags, int file) {
  return mmap(const_cast<std::byte*>(mapping.data()), mapping.size(), PROT_READ,
              MAP_PRIVATE | MAP_FIXED | flags, file, 0) != MAP_FAILED;
}

}  // namespace

/// An instance is the lock on the list of all guards. Signal handlers take it too, so its holder may only
/// call the system, and never allocates.
class OverwriteGuard::Registry {
 public:
  Registry() { lock(); }
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;
  ~Registry() { unlock(); }

  static void start() {
    install(kLeaseSignal, on_writer, displaced_urgent_);
    install(SIGBUS, on_bus_error, displaced_bus_);
    pthread_atfork(lock, unlock, after_fork);
  }

  void add(OverwriteGuard& guard) {
    guard.next_ = std::exchange(first_, &guard);
    if (guard.next_) guard.next_->previous_ = &guard;
  }

  void remove(OverwriteGuard& guard) {
    (guard.previous_ ? guard.previous_->next_ : first_) = guard.next_;
    if (guard.next_) guard.next_->previous_ = guard.previous_;
  }

 private:
  static void lock() {
    sigset_t blocked;
    sigset_t before;
    sigemptyset(&blocked);
    sigaddset(&blocked, kLeaseSignal);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    while (is_locked_.test_and_set(std::memory_order_acquire)) sched_yield();
    holders_mask_ = before;
    holders_errno_ = errno;
  }

  static void unlock() {
    const sigset_t before = holders_mask_;
    errno = holders_errno_;
    is_locked_.clear(std::memory_order_release);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  static void on_writer(int signal, siginfo_t* info, void* context) {
    {
      const Registry locked;
      for (OverwriteGuard* guard = first_; guard; guard = guard->next_) {
        if (guard->state_ != State::Leased || fcntl(guard->lease_.get(), F_GETLEASE) != F_UNLCK) continue;
        guard->move_to_copy(guard->lease_.get());
        if (guard->holds_ == 0) guard->end_lease();
      }
    }
    pass_on(displaced_urgent_, signal, info, context);
  }

  static void on_bus_error(int signal, siginfo_t* info, void* context) {
    const auto* address = static_cast<const std::byte*>(info->si_addr);
    if (info->si_code == BUS_ADRERR) {
      const Registry locked;
      for (OverwriteGuard* guard = first_; guard; guard = guard->next_) {
        const std::span<const std::byte> mapping = guard->mapping_;
        if (address < mapping.data() || address >= mapping.data() + mapping.size()) continue;
        guard->state_ = State::Damaged;
        if (map_over(mapping, MAP_ANONYMOUS, -1)) return;
      }
    }
    if (pass_on(displaced_bus_, signal, info, context)) return;
    sigaction(signal, &displaced_bus_, nullptr);
    raise(signal);
  }

  /// A lease signals the process that took it, so a child needs its own.
  static void after_fork() {
    for (OverwriteGuard* guard = first_; guard; guard = guard->next_) {
      guard->lease_ = Descriptor();
      guard->holds_ = 0;
      if (guard->state_ == State::Leased) guard->take_lease();
    }
    unlock();
  }

  static inline std::atomic_flag is_locked_;
  static inline sigset_t holders_mask_;
  static inline int holders_errno_;
  static inline OverwriteGuard* first_;
  static inline struct sigaction displaced_urgent_;
  static inline struct sigaction displaced_bus_;
};

OverwriteGuard::OverwriteGuard(const std::filesystem::path& path, const struct stat& status,
                               std::span<const std::byte> mapping)
    : path_(path), folder_(path.parent_path()), status_(status), mapping_(mapping) {
  static std::once_flag started;
  std::call_once(started, Registry::start);
  Registry registry;
  registry.add(*this);
  take_lease();
}

OverwriteGuard::~OverwriteGuard() {
  Registry registry;
  registry.remove(*this);
  end_lease();
}

void OverwriteGuard::take_lease() {
  state_ = State::Unleased;
  // The descriptor that was mapped would keep its lease for as long as any child has the mapping.
  Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat now{};
  if (fstat(file.get(), &now) != 0 || !is_same_file(now) || !can_spare(file)) return;
  if (fcntl(file.get(), F_SETSIG, kLeaseSignal) == 0 && fcntl(file.get(), F_SETLEASE, F_RDLCK) == 0) {
    lease_ = std::move(file);
    state_ = fstat(lease_.get(), &now) == 0 && is_unmodified(now) ? State::Leased : State::Damaged;
    if (state_ == State::Damaged) end_lease();
  } else if (errno == EAGAIN) {
    // Somebody has the file open for writing already.
    move_to_copy(file.get());
  }
}

void OverwriteGuard::move_to_copy(int source) {
  // A copy on the disk can be paged out as the file could, which a model larger than memory relies on.
  Descriptor copy(open(folder_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
  bool is_copied = copy_bytes(source, copy, mapping_.size());
  if (!is_copied) {
    copy = Descriptor(memfd_create("skewline-weights", MFD_CLOEXEC));
    is_copied = copy_bytes(source, copy, mapping_.size());
  }
  // The system stalls a writer only for so long.
  struct stat now{};
  if (fstat(source, &now) != 0 || !is_unmodified(now))
    state_ = State::Damaged;
  else
    state_ = is_copied && map_over(mapping_, 0, copy.get()) ? State::Copied : State::Unleased;
}

void OverwriteGuard::end_lease() {
  if (lease_) fcntl(lease_.get(), F_SETLEASE, F_UNLCK);
  lease_ = Descriptor();
}

bool OverwriteGuard::is_same_file(const struct stat& status) const {
  return status.st_dev == status_.st_dev && status.st_ino == status_.st_ino;
}

bool OverwriteGuard::is_unmodified(const struct stat& status) const {
  return status.st_size == status_.st_size && status.st_mtim.tv_sec == status_.st_mtim.tv_sec &&
         status.st_mtim.tv_nsec == status_.st_mtim.tv_nsec;
}

bool OverwriteGuard::is_intact() {
  struct stat now{};
  if (state_ == State::Unleased && stat(path_.c_str(), &now) == 0 && is_same_file(now) && !is_unmodified(now))
    state_ = State::Damaged;
  return state_ != State::Damaged;
}

bool OverwriteGuard::is_still_at_path() const {
  struct stat now{};
  return state_ != State::Copied && stat(path_.c_str(), &now) == 0 && is_same_file(now) && is_unmodified(now);
}

bool OverwriteGuard::hold_writers() {
  ++holds_;
  return is_intact() && state_ != State::Copied;
}

void OverwriteGuard::admit_writers() {
  if (--holds_ > 0 || state_ == State::Leased) return;
  const Registry locked;
  if (holds_ == 0) end_lease();
}

}  // namespace skewline
