#include "device/caches.h"

#include <unistd.h>

#include <algorithm>

namespace skewline {

int64_t second_level_floats() {
  // Arm's processors do not tell their size, and a larger cache than the upper bound is shared between cores.
  static const int64_t kBytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10, 2 << 20);
  return kBytes / static_cast<int64_t>(sizeof(float));
}

}  // namespace skewline
