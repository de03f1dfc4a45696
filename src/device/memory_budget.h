#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_set>

#include "base/memory.h"
#include "skewline/error.h"

namespace skewline {

/// An allocation would take more than a memory budget has left.
class OverBudget : public Error {
 public:
  using Error::Error;
};

/// Counts the memory that programs allocate for requests, and refuses what would pass a limit. The devices of
/// one session share it, on any threads. Weights are not counted, since their size is known beforehand.
class MemoryBudget {
 public:
  /// Holds bytes of a budget while it lives.
  class Charge {
   public:
    Charge() = default;
    /// Throws OverBudget. With no budget, nothing is counted.
    Charge(std::shared_ptr<MemoryBudget> budget, size_t bytes);
    Charge(Charge&&) = default;
    Charge& operator=(Charge&& other) noexcept;
    ~Charge();

   private:
    std::shared_ptr<MemoryBudget> budget_;
    size_t bytes_ = 0;
  };

  /// Keeps charged memory only to save time on later requests.
  class Cache {
   public:
    virtual void evict() = 0;

   protected:
    ~Cache() = default;
  };

  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  /// A lower limit takes nothing back, but refuses new charges until enough is released.
  void set_limit(size_t limit) { limit_ = limit; }
  size_t used() const { return used_; }

  void add_cache(Cache& cache);
  void remove_cache(Cache& cache);
  /// Waits for the programs that are running, so the caller must not be inside one.
  void evict_caches();

 private:
  std::atomic<size_t> limit_;
  std::atomic<size_t> used_{0};
  std::mutex mutex_;
  std::unordered_set<Cache*> caches_;
};

/// A buffer that only grows, and is charged before it does.
class ChargedBuffer {
 public:
  /// Makes room for `size` bytes, without keeping the contents. The budget may be null.
  std::byte* reserve(size_t size, const std::shared_ptr<MemoryBudget>& budget);

  std::byte* data() const { return buffer_.data(); }
  size_t size() const { return buffer_.size(); }

 private:
  MemoryBudget::Charge charge_;
  Buffer buffer_;
};

}  // namespace skewline
