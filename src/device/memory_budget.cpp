#include "device/memory_budget.h"

#include <algorithm>

#include "base/text.h"
#include "device/poison.h"

namespace skewline {

MemoryBudget::Charge::Charge(std::shared_ptr<MemoryBudget> budget, size_t bytes)
    : budget_(std::move(budget)), bytes_(bytes) {
  if (!budget_) return;
  const size_t limit = budget_->limit_;
  size_t used = budget_->used_;
  do {
    if (const size_t left = limit - std::min(used, limit); bytes > left) {
      fail<OverBudget>("{} are needed, and the memory budget has {} left of its {} for requests",
                       show_bytes(static_cast<double>(bytes)), show_bytes(static_cast<double>(left)),
                       show_bytes(static_cast<double>(limit)));
    }
  } while (!budget_->used_.compare_exchange_weak(used, used + bytes));
}

MemoryBudget::Charge& MemoryBudget::Charge::operator=(Charge&& other) noexcept {
  const Charge released = std::move(*this);
  budget_ = std::move(other.budget_);
  bytes_ = other.bytes_;
  return *this;
}

MemoryBudget::Charge::~Charge() {
  if (budget_) budget_->used_ -= bytes_;
}

void MemoryBudget::add_cache(Cache& cache) {
  const std::scoped_lock lock(mutex_);
  caches_.insert(&cache);
}

void MemoryBudget::remove_cache(Cache& cache) {
  const std::scoped_lock lock(mutex_);
  caches_.erase(&cache);
}

void MemoryBudget::evict_caches() {
  const std::scoped_lock lock(mutex_);
  for (Cache* cache : caches_) cache->evict();
}

std::byte* ChargedBuffer::reserve(size_t size, const std::shared_ptr<MemoryBudget>& budget) {
  if (size > buffer_.size() || !buffer_.data()) {
    *this = ChargedBuffer();
    MemoryBudget::Charge charge(budget, size);
    buffer_ = Buffer(size);
    charge_ = std::move(charge);
  }
  poison(buffer_.data(), buffer_.size());
  unpoison(buffer_.data(), size);
  return buffer_.data();
}

}  // namespace skewline
