#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/fail.h"

// What the readers and writers of our JSON files share. Costly to include, so few files do.
namespace skewline {

using Json = nlohmann::ordered_json;
/// For what may have many keys, in which the other takes quadratic time.
using SortedJson = nlohmann::json;

SortedJson parse_json_file(const std::filesystem::path& path);

/// Gives the file's content to `read`, and names the file in any error.
template <class Read>
auto read_json_file(const std::filesystem::path& path, Read read) {
  const SortedJson content = parse_json_file(path);
  try {
    return read(content);
  } catch (const Json::exception& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  } catch (const Error& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

/// Throws unless `object` is an object with no other keys than these. `what` says where it is.
void check_keys(const SortedJson& object, const std::vector<std::string>& known, std::string_view what);

/// Throws if the file is of a later version of its format than `newest`.
void check_version(const SortedJson& content, int newest);

/// Indented, with a last newline. Bytes that are not UTF-8 are replaced.
std::string to_text(const Json& json);

}  // namespace skewline
