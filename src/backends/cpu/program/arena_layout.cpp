#include "backends/cpu/program/arena_layout.h"

#include "base/fail.h"
#include "base/memory.h"

namespace skewline::cpu {

size_t ArenaLayout::allocate(size_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  if (bytes == 0) return 0;
  if (const auto best = by_size_.lower_bound({bytes, 0}); best != by_size_.end()) {
    const auto [room, offset] = *best;
    remove_hole(holes_.find(offset));
    if (room > bytes) add_hole(offset + bytes, room - bytes);
    return offset;
  }
  size_t offset = size_;
  if (!holes_.empty() && holes_.rbegin()->first + holes_.rbegin()->second == size_) {
    offset = holes_.rbegin()->first;
    remove_hole(std::prev(holes_.end()));
  }
  if (__builtin_add_overflow(offset, bytes, &size_)) fail("the activations do not fit in memory");
  return offset;
}

void ArenaLayout::free(size_t offset, size_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  if (bytes == 0) return;
  if (const auto next = holes_.find(offset + bytes); next != holes_.end()) {
    bytes += next->second;
    remove_hole(next);
  }
  if (auto previous = holes_.lower_bound(offset); previous != holes_.begin()) {
    --previous;
    if (previous->first + previous->second == offset) {
      offset = previous->first;
      bytes += previous->second;
      remove_hole(previous);
    }
  }
  add_hole(offset, bytes);
}

void ArenaLayout::add_hole(size_t offset, size_t bytes) {
  holes_[offset] = bytes;
  by_size_.emplace(bytes, offset);
}

void ArenaLayout::remove_hole(Hole hole) {
  by_size_.erase({hole->second, hole->first});
  holes_.erase(hole);
}

}  // namespace skewline::cpu
