#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "base/fail.h"

// What the readers and writers of our JSON files share. Costly to include, so few files do.
namespace skewline {

using Json = nlohmann::ordered_json;
/// For what may have many keys, in which the other takes quadratic time.
using SortedJson = nlohmann::json;

/// A value that was read, with its place in the file. Whatever does not find what it asks for throws, and
/// names that place.
class JsonField {
 public:
  explicit JsonField(const SortedJson& value, std::string place = {})
      : value_(&value), place_(std::move(place)) {}

  const SortedJson& json() const { return *value_; }
  /// "'operators.Conv.types[0]'", or "the file".
  std::string place() const;
  [[noreturn]] void expected(std::string_view wanted) const;

  double number() const;
  /// A whole number that is not negative.
  int64_t count() const;
  bool flag() const;
  std::string string() const;
  std::vector<JsonField> items() const;
  std::vector<std::pair<std::string, JsonField>> members() const;

  std::optional<JsonField> find(const std::string& key) const;
  JsonField at(const std::string& key) const;
  /// Throws unless this is an object with no other keys than these.
  void allow_keys(const std::vector<std::string>& known) const;
  /// Throws if the file is of a later version of its format than `newest`.
  void check_version(int newest) const;

 private:
  JsonField member(const std::string& key, const SortedJson& value) const;

  const SortedJson* value_;
  std::string place_;
};

/// Comments are allowed, as in JavaScript. A key that an object has twice is not.
SortedJson parse_json_file(const std::filesystem::path& path);

/// Gives the file's content to `read`, and names the file in any error.
template <class Read>
auto read_json_file(const std::filesystem::path& path, Read read) {
  const SortedJson content = parse_json_file(path);
  try {
    return read(JsonField(content));
  } catch (const Error& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

/// Indented, with a last newline. Bytes that are not UTF-8 are replaced.
std::string to_text(const Json& json);

}  // namespace skewline
