#include "formats/json_file.h"

#include <cmath>
#include <set>

#include "base/limits.h"
#include "base/text.h"
#include "formats/text_file.h"

namespace skewline {

std::string JsonField::place() const { return place_.empty() ? "the file" : in_quotes(place_); }

void JsonField::expected(std::string_view wanted) const {
  const std::string found =
      value_->is_structured() ? (value_->is_array() ? "a list" : "an object") : value_->dump();
  fail("{} must be {}, but is {}", place(), wanted, found.substr(0, 80));
}

double JsonField::number() const {
  if (!value_->is_number()) expected("a number");
  return *value_;
}

int64_t JsonField::count() const {
  const double value = value_->is_number() ? number() : -1;
  if (value < 0 || value > 0x1p53 || value != std::floor(value)) expected("a whole number, from 0");
  return static_cast<int64_t>(value);
}

bool JsonField::flag() const {
  if (!value_->is_boolean()) expected("true or false");
  return *value_;
}

std::string JsonField::string() const {
  if (!value_->is_string()) expected("a string");
  return *value_;
}

std::vector<JsonField> JsonField::items() const {
  if (!value_->is_array()) expected("a list");
  std::vector<JsonField> fields;
  for (const SortedJson& item : *value_) fields.emplace_back(item, text("{}[{}]", place_, fields.size()));
  return fields;
}

JsonField JsonField::member(const std::string& key, const SortedJson& value) const {
  return JsonField(value, place_.empty() ? key : place_ + "." + key);
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  if (!value_->is_object()) expected("an object");
  std::vector<std::pair<std::string, JsonField>> fields;
  for (const auto& [key, value] : value_->items()) fields.emplace_back(key, member(key, value));
  return fields;
}

std::optional<JsonField> JsonField::find(const std::string& key) const {
  if (!value_->is_object()) expected("an object");
  const auto found = value_->find(key);
  return found == value_->end() ? std::nullopt : std::optional(member(key, *found));
}

JsonField JsonField::at(const std::string& key) const {
  if (const std::optional<JsonField> field = find(key)) return *field;
  for (const auto& [other, field] : members()) {
    if (const std::string hint = suggest(other, {key}); !hint.empty())
      fail("{} needs '{}', and has '{}'{}", place(), key, other, hint);
  }
  fail("{} needs '{}'", place(), key);
}

void JsonField::allow_keys(const std::vector<std::string>& known) const {
  for (const auto& [key, field] : members()) {
    if (std::ranges::count(known, key) == 0)
      fail("{} has the unknown key '{}'; it may have {}{}", place(), key, join(known), suggest(key, known));
  }
}

void JsonField::check_version(int newest) const {
  if (const auto version = find("version"); version && (version->number() < 1 || version->number() > newest))
    fail("it is of version {}, and this release reads up to version {}", version->number(), newest);
}

SortedJson parse_json_file(const std::filesystem::path& path) {
  const std::string content = read_text_file(path);
  using Event = SortedJson::parse_event_t;
  std::vector<std::set<std::string>> keys;
  std::string last_key;
  const auto check = [&](int depth, Event event, const SortedJson& parsed) {
    if (depth > limits::kJsonNesting) fail("it is nested more than {} deep", limits::kJsonNesting);
    if (event == Event::object_start) keys.emplace_back();
    if (event == Event::object_end) keys.pop_back();
    if (event == Event::key && !keys.back().insert(last_key = parsed).second)
      fail("it lists '{}' twice", last_key);
    return true;
  };
  try {
    return SortedJson::parse(content, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const SortedJson::exception& error) {
    // The library's message starts with the name of its exception, in brackets.
    const std::string_view message = error.what();
    fail("cannot read {}: {}{}", path.string(), trimmed(message.substr(message.find(']') + 1)),
         last_key.empty() ? "" : text(" (after the key '{}')", last_key));
  } catch (const Error& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace skewline
