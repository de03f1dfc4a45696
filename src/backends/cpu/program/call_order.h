#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace skewline::cpu {

/// The buffers that a call reads and writes, by number. Each has one writer at most.
struct CallBuffers {
  std::vector<int> reads;
  std::vector<int> writes;
};

/// Some tools write a graph level by level, so that all its branches hold their values at once. Gives the
/// order that finishes one branch before the next if that needs much less memory, and otherwise the order
/// that there is.
std::vector<size_t> frugal_order(std::span<const CallBuffers> calls, std::span<const size_t> buffer_bytes);

}  // namespace skewline::cpu
