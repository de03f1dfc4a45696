#include "base/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

#include "base/text.h"

namespace skewline {

Buffer::Buffer(size_t size) : size_(size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool huge = size >= kHugePage;
  // Aligned allocations pass by glibc's cache for each thread, which a tiny request cannot afford.
#ifdef __SANITIZE_ADDRESS__
  constexpr size_t kMostCached = 0;  // The sanitizer must see where each buffer ends.
#else
  constexpr size_t kMostCached = 1024;
#endif
  const bool is_small = !huge && size + kCacheLine <= kMostCached;
  void* data = is_small ? std::malloc(size + kCacheLine) : nullptr;
  if (!data && posix_memalign(&data, huge ? kHugePage : kCacheLine, std::max<size_t>(size, 1)) != 0) {
    fail("out of memory for {}", show_bytes(static_cast<double>(size)));
  }
  if (huge) madvise(data, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  const size_t lead = -reinterpret_cast<uintptr_t>(data) % kCacheLine;
  data_ = {static_cast<std::byte*>(data) + lead, Free{lead}};
}

}  // namespace skewline
