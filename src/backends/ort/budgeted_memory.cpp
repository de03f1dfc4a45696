#include "backends/ort/budgeted_memory.h"

#include <new>
#include <utility>

namespace skewline::ort {
namespace {

using Charge = MemoryBudget::Charge;

thread_local ChargingScope* current_scope = nullptr;

/// Each block's charge lies in the cache line before it.
static_assert(sizeof(Charge) <= kCacheLine);

// Like the library's own allocators, this one throws, and the library fails the node that asked.
void* allocate(OrtAllocator*, size_t size) {
  Charge charge = current_scope ? current_scope->charge(size) : Charge();
  auto* block = static_cast<std::byte*>(operator new(kCacheLine + size, std::align_val_t{kCacheLine}));
  new (block) Charge(std::move(charge));
  return block + kCacheLine;
}

void deallocate(OrtAllocator*, void* data) {
  if (!data) return;
  std::byte* block = static_cast<std::byte*>(data) - kCacheLine;
  std::launder(reinterpret_cast<Charge*>(block))->~Charge();
  operator delete(block, std::align_val_t{kCacheLine});
}

const OrtMemoryInfo* host_memory(const OrtAllocator*) {
  static const OrtMemoryInfo* const kInfo =
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault).release();
  return kInfo;
}

}  // namespace

void allocate_through_budgets(Ort::SessionOptions& options) {
  // An environment has one shared allocator for the host, which is why the budget goes by the thread.
  [[maybe_unused]] static const bool kIsRegistered = [] {
    static OrtAllocator allocator{ORT_API_VERSION, allocate, deallocate, host_memory,
                                  allocate,        nullptr,  nullptr};
    environment().RegisterAllocator(&allocator);
    return true;
  }();
  options.AddConfigEntry("session.use_env_allocators", "1");
  options.DisableMemPattern();
}

ChargingScope::ChargingScope(std::shared_ptr<MemoryBudget> budget)
    : budget_(std::move(budget)), outer_(std::exchange(current_scope, this)) {}

ChargingScope::~ChargingScope() { current_scope = outer_; }

Charge ChargingScope::charge(size_t bytes) try { return {budget_, bytes}; } catch (const OverBudget&) {
  has_refused_ = true;
  throw;
}

}  // namespace skewline::ort
