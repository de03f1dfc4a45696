#pragma once

#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

// The address sanitizer cannot see an overrun that stays within one allocation, such as an arena. These tell
// it which bytes are out of bounds, and do nothing in other builds.
namespace skewline {

#ifdef __SANITIZE_ADDRESS__
/// Neighbours in an arena stay this many bytes apart.
inline constexpr size_t kRedZone = 256;
inline void poison(const void* data, size_t size) { __asan_poison_memory_region(data, size); }
inline void unpoison(const void* data, size_t size) { __asan_unpoison_memory_region(data, size); }
#else
inline constexpr size_t kRedZone = 0;
inline void poison(const void*, size_t) {}
inline void unpoison(const void*, size_t) {}
#endif

}  // namespace skewline
