#include "base/memory.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/text.h"

namespace skewline {

Buffer::Buffer(size_t size) : size_(size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool huge = size >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : kCacheLine, std::max<size_t>(size, 1)) != 0) {
    fail("out of memory for {}", show_bytes(static_cast<double>(size)));
  }
  if (huge) madvise(data, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  data_.reset(static_cast<std::byte*>(data));
}

}  // namespace skewline
