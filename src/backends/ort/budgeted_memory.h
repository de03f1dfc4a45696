#pragma once

#include "backends/ort/library.h"
#include "device/memory_budget.h"

// Holds what ONNX Runtime allocates for a request to a memory budget.
namespace skewline::ort {

/// Has a session allocate through us, and keep no arena of its own.
void allocate_through_budgets(Ort::SessionOptions& options);

/// While this lives, what such sessions allocate on this thread is charged to the budget, which may be null.
class ChargingScope {
 public:
  explicit ChargingScope(std::shared_ptr<MemoryBudget> budget);
  ChargingScope(const ChargingScope&) = delete;
  ChargingScope& operator=(const ChargingScope&) = delete;
  ~ChargingScope();

  /// Tells whether the budget has refused an allocation. The library reports that as a failure of its own.
  bool has_refused() const { return has_refused_; }
  MemoryBudget::Charge charge(size_t bytes);

 private:
  std::shared_ptr<MemoryBudget> budget_;
  ChargingScope* outer_;
  bool has_refused_ = false;
};

}  // namespace skewline::ort
