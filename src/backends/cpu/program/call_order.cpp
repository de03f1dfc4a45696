#include "backends/cpu/program/call_order.h"

#include <algorithm>
#include <numeric>

namespace skewline::cpu {
namespace {

size_t peak_bytes(std::span<const CallBuffers> calls, std::span<const size_t> order,
                  std::span<const size_t> buffer_bytes) {
  std::vector<bool> is_live(buffer_bytes.size());
  size_t live = 0;
  size_t peak = 0;
  // Backwards, a buffer lives from its first read to its write.
  for (size_t place = order.size(); place-- > 0;) {
    const CallBuffers& call = calls[order[place]];
    for (const auto* touched : {&call.reads, &call.writes}) {
      for (const int buffer : *touched) {
        live += is_live[buffer] ? 0 : buffer_bytes[buffer];
        is_live[buffer] = true;
      }
    }
    peak = std::max(peak, live);
    for (const int buffer : call.writes) live -= buffer_bytes[buffer];
  }
  return peak;
}

/// Each call comes right after what it still needs, and the earlier of its operands' writers go first.
std::vector<size_t> depth_first_order(std::span<const CallBuffers> calls, size_t buffers) {
  std::vector<size_t> writers(buffers, SIZE_MAX);
  std::vector<std::vector<size_t>> needs(calls.size());
  std::vector<bool> is_needed(calls.size());
  for (size_t call = 0; call < calls.size(); ++call) {
    for (const int buffer : calls[call].reads) {
      if (writers[buffer] != SIZE_MAX) is_needed[needs[call].emplace_back(writers[buffer])] = true;
    }
    std::ranges::sort(needs[call], std::greater());
    for (const int buffer : calls[call].writes) writers[buffer] = call;
  }
  std::vector<size_t> order;
  std::vector<bool> is_seen(calls.size());
  for (size_t last = 0; last < calls.size(); ++last) {
    if (is_needed[last]) continue;
    for (std::vector path{last}; !path.empty();) {
      std::vector<size_t>& needed = needs[path.back()];
      if (needed.empty()) {
        order.push_back(path.back());
        path.pop_back();
        continue;
      }
      if (!is_seen[needed.back()]) path.push_back(needed.back());
      is_seen[needed.back()] = true;
      needed.pop_back();
    }
  }
  return order;
}

}  // namespace

std::vector<size_t> frugal_order(std::span<const CallBuffers> calls, std::span<const size_t> buffer_bytes) {
  std::vector<size_t> given(calls.size());
  std::iota(given.begin(), given.end(), 0);
  const std::vector<size_t> deep = depth_first_order(calls, buffer_bytes.size());
  const size_t peak = peak_bytes(calls, given, buffer_bytes);
  return peak_bytes(calls, deep, buffer_bytes) < peak - peak / 8 ? deep : given;
}

}  // namespace skewline::cpu
