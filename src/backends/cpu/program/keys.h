#pragma once

#include <span>
#include <string>
#include <type_traits>

// The tables of a program are searched by strings of bytes.
namespace skewline::cpu {

template <class T>
void append_to_key(std::string& key, std::span<const T> items) {
  key.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
}

template <class T>
  requires std::is_scalar_v<T>
void append_to_key(std::string& key, T item) {
  append_to_key(key, std::span<const T>(&item, 1));
}

}  // namespace skewline::cpu
