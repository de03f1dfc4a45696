#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "device/memory_budget.h"
#include "skewline/tensor.h"

namespace skewline::cpu {

/// Memory that comes back when the last copy of its tensor goes, on whichever thread. Each key so gets a ring
/// that is as deep as its tensors overlap in time, and pays for fresh pages only once.
class BufferPool {
 public:
  /// Enough for a caller who holds the last results while the next ones are computed.
  static constexpr size_t kSpareResults = 4;

  /// Its elements are unset. The budget may be null.
  Tensor take(int key, DType dtype, const Sizes& sizes, const std::shared_ptr<MemoryBudget>& budget);

  /// For a tensor that may pass to the caller, who can keep any number of them. So only a few spares are kept
  /// for each key, and only where the allocator would map fresh pages each time.
  Tensor take_result(int key, DType dtype, const Sizes& sizes);

 private:
  struct FreeLists {
    std::mutex mutex;
    std::map<int, std::vector<ChargedBuffer>> buffers;
    std::map<int, std::array<Buffer, kSpareResults>> results;
  };
  struct Lease;

  std::shared_ptr<FreeLists> free_lists_ = std::make_shared<FreeLists>();
};

}  // namespace skewline::cpu
