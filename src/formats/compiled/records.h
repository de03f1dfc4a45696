#pragma once

#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/fail.h"

// Plain values, strings and lists, one after another as they lie in memory. Only the build that wrote them
// reads them, so they carry no tags.
namespace skewline::compiled {

template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>;

class RecordWriter {
 public:
  template <Plain T>
  void put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }

  void put(const std::string& words) {
    put_count(words.size());
    bytes_ += words;
  }

  template <class T>
  void put(const std::vector<T>& items) {
    put_count(items.size());
    for (const T& item : items) put(item);
  }

  void put_count(size_t count) { put(static_cast<uint32_t>(count)); }

  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(bytes_)); }

 private:
  std::string bytes_;
};

class RecordReader {
 public:
  explicit RecordReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <class T>
  T get() {
    if constexpr (std::is_same_v<T, bool>) {
      return get<uint8_t>() != 0;
    } else if constexpr (Plain<T>) {
      T value;
      std::memcpy(&value, take(sizeof(T)), sizeof(T));
      return value;
    } else if constexpr (std::is_same_v<T, std::string>) {
      const size_t size = count();
      return {reinterpret_cast<const char*>(take(size)), size};
    } else {
      T items(count());
      for (auto& item : items) item = get<typename T::value_type>();
      return items;
    }
  }

  template <class Enum>
  Enum choice(Enum last) {
    const auto value = get<Enum>();
    require(value <= last);
    return value;
  }

  /// Of things that take a byte or more each.
  size_t count() {
    const size_t count = get<uint32_t>();
    require(count <= rest_.size());
    return count;
  }

  /// A place in a list of this size.
  size_t index(size_t size) {
    const size_t index = get<uint32_t>();
    require(index < size);
    return index;
  }

  static void require(bool is_sound) {
    if (!is_sound) fail("it is a damaged compiled model: its lowered graph makes no sense");
  }

 private:
  const std::byte* take(size_t size) {
    require(size <= rest_.size());
    return std::exchange(rest_, rest_.subspan(size)).data();
  }

  std::span<const std::byte> rest_;
};

}  // namespace skewline::compiled
