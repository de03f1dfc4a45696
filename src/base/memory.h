#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

namespace skewline {

inline constexpr size_t kCacheLine = 64;

template <class T>
constexpr T divide_up(T count, T unit) {
  return count / unit + (count % unit > 0 ? 1 : 0);
}

template <class T>
constexpr T round_up(T count, T unit) {
  return divide_up(count, unit) * unit;
}

/// Unset bytes that start on a cache line. Large ones ask for huge pages.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_.get());
  }

  /// Makes room for `size` bytes, without keeping the contents.
  void reserve(size_t size) {
    if (size <= size_ && data_) return;
    *this = Buffer();
    *this = Buffer(size);
  }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data - lead); }
    /// The bytes that were skipped to reach a cache line.
    size_t lead;
  };

  std::unique_ptr<std::byte, Free> data_;
  size_t size_ = 0;
};

}  // namespace skewline
