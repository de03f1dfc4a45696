#pragma once

#include <cstddef>
#include <cstdint>

// Input past these is refused. docs/limits.md lists them for users.
namespace skewline::limits {

inline constexpr size_t kRank = 32;
inline constexpr int64_t kTensorElements = int64_t{1} << 48;
inline constexpr int kGraphNesting = 30;
inline constexpr int kCallNesting = 100;
/// In a file, and again once calls are inlined.
inline constexpr int64_t kNodes = 10'000'000;
inline constexpr int kThreads = 1024;
/// A prologue grows with the square of this.
inline constexpr int kExportedStages = 256;
inline constexpr int kParts = 99'999;
inline constexpr size_t kBackends = 64;
inline constexpr size_t kTextFileBytes = size_t{64} << 20;
inline constexpr int kJsonNesting = 32;

}  // namespace skewline::limits
