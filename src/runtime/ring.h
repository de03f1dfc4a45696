#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace skewline {

/// A queue of fixed depth. Its owner does the locking.
template <class T>
class Ring {
 public:
  explicit Ring(size_t depth) : slots_(depth) {}

  bool empty() const { return head_ == tail_; }
  bool full() const { return room() == 0; }
  size_t room() const { return slots_.size() - (tail_ - head_); }

  void push(T item) { slots_[tail_++ % slots_.size()] = std::move(item); }
  T pop() { return std::move(slots_[head_++ % slots_.size()]); }

 private:
  std::vector<T> slots_;
  size_t head_ = 0;
  size_t tail_ = 0;
};

}  // namespace skewline
