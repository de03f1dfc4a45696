#include "formats/json_file.h"

#include "base/limits.h"
#include "base/mapped_file.h"
#include "base/text.h"

namespace skewline {

SortedJson parse_json_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  const auto limit_depth = [](int depth, SortedJson::parse_event_t, SortedJson&) {
    if (depth > limits::kJsonNesting) fail("it is nested more than {} deep", limits::kJsonNesting);
    return true;
  };
  try {
    return SortedJson::parse(file.text(limits::kTextFileBytes), limit_depth);
  } catch (const std::exception& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

void check_keys(const SortedJson& object, const std::vector<std::string>& known, std::string_view what) {
  if (!object.is_object()) fail("{} must be an object, but is {}", what, object.type_name());
  for (const auto& entry : object.items()) {
    if (std::ranges::count(known, entry.key()) == 0)
      fail("{} has the unknown key '{}'; it may have {}{}", what, entry.key(), join(known),
           suggest(entry.key(), known));
  }
}

void check_version(const SortedJson& content, int newest) {
  if (const auto version = content.value("version", 1.0); version < 1 || version > newest)
    fail("it is of version {}, and this release reads up to version {}", version, newest);
}

std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace skewline
