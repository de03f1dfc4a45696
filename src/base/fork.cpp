#include "base/fork.h"

#include <pthread.h>

#include <atomic>
#include <unordered_set>

namespace skewline {
namespace {

struct Registry {
  std::atomic<uint64_t> forks = 0;
  std::mutex mutex;
  std::unordered_set<std::mutex*> members;
};

Registry& registry();

void lock_all() {
  registry().mutex.lock();
  for (std::mutex* member : registry().members) member->lock();
}

void unlock_all() {
  for (std::mutex* member : registry().members) member->unlock();
  registry().mutex.unlock();
}

void enter_child() {
  ++registry().forks;
  unlock_all();
}

// It is never destroyed, since its members may outlive all other statics.
Registry& registry() {
  static Registry* const kRegistry = [] {
    pthread_atfork(lock_all, unlock_all, enter_child);
    return new Registry;
  }();
  return *kRegistry;
}

}  // namespace

ProcessMark::ProcessMark() : forks_(registry().forks) {}

bool ProcessMark::is_inherited() const { return forks_ != registry().forks; }

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(registry().mutex);
  registry().members.insert(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(registry().mutex);
  registry().members.erase(this);
}

}  // namespace skewline
