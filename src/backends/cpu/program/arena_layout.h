#pragma once

#include <cstddef>
#include <map>
#include <set>

namespace skewline::cpu {

/// Lays buffers out in one arena as their lives begin and end. A buffer takes the smallest hole that it fits.
class ArenaLayout {
 public:
  /// Returns an offset on a cache line.
  size_t allocate(size_t bytes);
  void free(size_t offset, size_t bytes);

  size_t size() const { return size_; }

 private:
  using Hole = std::map<size_t, size_t>::iterator;
  void add_hole(size_t offset, size_t bytes);
  void remove_hole(Hole hole);

  std::map<size_t, size_t> holes_;               // by offset
  std::set<std::pair<size_t, size_t>> by_size_;  // the same: size, then offset
  size_t size_ = 0;
};

}  // namespace skewline::cpu
