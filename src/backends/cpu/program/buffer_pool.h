#pragma once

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
  /// Its elements are unset. The budget may be null.
  Tensor take(int key, DType dtype, const Sizes& sizes, const std::shared_ptr<MemoryBudget>& budget);

 private:
  struct FreeLists {
    std::mutex mutex;
    std::map<int, std::vector<ChargedBuffer>> buffers;
  };
  struct Lease;

  std::shared_ptr<FreeLists> free_lists_ = std::make_shared<FreeLists>();
};

}  // namespace skewline::cpu
