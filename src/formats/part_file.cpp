#include "formats/part_file.h"

#include <algorithm>
#include <map>

#include "base/limits.h"
#include "base/text.h"
#include "formats/text_file.h"

namespace skewline {
namespace {

struct Entry {
  std::string key;
  std::string value;
  int line = 0;
};

/// By the section's name in lower case.
using Sections = std::map<std::string, std::vector<Entry>>;

std::string unescaped(std::string key) {
  for (size_t at = 0; (at = key.find("\\;", at)) != std::string::npos;) key.erase(at, 1);
  return key;
}

bool is_quote(char letter) { return letter == '"' || letter == '\''; }

std::string_view unquoted(std::string_view words) {
  words = trimmed(words);
  const bool is_quoted = words.size() >= 2 && is_quote(words.front()) && words.back() == words.front();
  return is_quoted ? words.substr(1, words.size() - 2) : words;
}

/// Not for keys: a node's name may hold any of these signs, and a backend's none.
std::string_view without_comment(std::string_view words) {
  return trimmed(words.substr(0, std::min(words.find_first_of("#;"), words.find("//"))));
}

/// Quotes may stand around a whole list, or around each of its items.
std::string value_from(std::string_view words) {
  std::string value(without_comment(words));
  std::erase_if(value, is_quote);
  return std::string(trimmed(value));
}

Sections parse_sections(std::string_view content) {
  Sections sections;
  std::vector<Entry>* section = nullptr;
  for (int number = 1; !content.empty(); ++number) {
    const size_t end = std::min(content.find_first_of("\r\n"), content.size());
    const std::string_view line = trimmed(content.substr(0, end));
    content.remove_prefix(std::min(content.size(), end + (content.substr(end).starts_with("\r\n") ? 2 : 1)));
    if (line.empty() || line.front() == '#' || line.front() == ';' || line.starts_with("// ")) continue;
    // A glob may start with a bracket too.
    if (const std::string_view head = without_comment(line);
        head.starts_with('[') && head.find('=') == std::string_view::npos) {
      if (head.back() != ']') fail("line {}: '{}' does not end with ']'", number, line);
      const std::string name = lower_case(trimmed(head.substr(1, head.size() - 2)));
      // ONE's manual calls the section so.
      section = &sections[name == "op" ? "opname" : name];
      continue;
    }
    const size_t closing_quote = is_quote(line.front()) ? line.find(line.front(), 1) : std::string_view::npos;
    const size_t equals = line.find('=', closing_quote + 1);
    if (equals == std::string_view::npos || equals == 0)
      fail("line {}: '{}' is not of the form KEY=VALUE", number, line);
    if (!section) fail("line {}: '{}' comes before any [section]", number, line);
    section->push_back({unescaped(std::string(unquoted(line.substr(0, equals)))),
                        value_from(line.substr(equals + 1)), number});
  }
  return sections;
}

std::string setting(const std::vector<Entry>& entries, const std::string& key, const std::string& override) {
  if (!override.empty()) return override;
  const auto found =
      std::ranges::find(entries, key, [](const Entry& entry) { return lower_case(entry.key); });
  if (found != entries.end() && !found->value.empty()) return found->value;
  for (const Entry& entry : found == entries.end() ? entries : std::vector<Entry>()) {
    if (const std::string hint = suggest(entry.key, {key}); !hint.empty())
      fail("[partition] does not give '{}', and line {} has '{}'{}", key, entry.line, entry.key, hint);
  }
  fail("[partition] does not give '{}'", key);
}

void warn_of_idle_settings(const std::vector<Entry>& entries, std::vector<std::string>& warnings) {
  const std::vector<std::string> known{"backends", "default", "comply"};
  std::map<std::string, int> lines;
  for (const Entry& entry : entries) {
    const auto [first, is_new] = lines.try_emplace(lower_case(entry.key), entry.line);
    if (std::ranges::count(known, first->first) == 0)
      warnings.push_back(text("line {} is ignored: [partition] has no key '{}'{}", entry.line, entry.key,
                              suggest(entry.key, known)));
    else if (!is_new)
      warnings.push_back(
          text("line {} is ignored: line {} gives '{}' already", entry.line, first->second, entry.key));
  }
}

int backend_index(const std::vector<std::string>& backends, const std::string& name,
                  const std::string& where) {
  auto found = std::ranges::find(backends, name);
  if (found == backends.end()) found = std::ranges::find(backends, lower_case(name), lower_case);
  if (found == backends.end())
    fail("{}: '{}' is not among the backends, which are {}{}", where, name, join(backends, in_quotes),
         suggest(name, backends));
  return static_cast<int>(found - backends.begin());
}

}  // namespace

void check_backend_name(const std::string& name) {
  constexpr size_t kLongest = 64;
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c == '+';
  };
  if (name.empty() || name.size() > kLongest || !std::ranges::all_of(name, is_plain))
    fail("'{}' cannot name a backend: use up to {} letters, digits and the signs _ - . +", name, kLongest);
}

PartFile parse_part_file(std::string_view content, const std::string& backends,
                         const std::string& default_backend) {
  Sections sections = parse_sections(content);
  if (!sections.contains("partition")) {
    for (const auto& [name, entries] : sections) {
      if (const std::string hint = suggest(name, {"partition"}); !hint.empty())
        fail("it has no [partition] section, but [{}]{}", name, hint);
    }
    fail("it has no [partition] section");
  }
  const std::vector<Entry>& settings = sections["partition"];
  PartFile file;
  warn_of_idle_settings(settings, file.warnings);
  file.backends = split_list(setting(settings, "backends", backends), ',');
  std::erase(file.backends, "");
  if (file.backends.size() > limits::kBackends) fail("it lists more than {} backends", limits::kBackends);
  std::ranges::for_each(file.backends, check_backend_name);
  const std::string comply = lower_case(setting(settings, "comply", ""));
  if (comply != "opcode" && comply != "opname")
    fail("'comply' must be opcode or opname, not '{}'{}", comply, suggest(comply, {"opcode", "opname"}));
  file.is_by_name = comply == "opname";

  std::string chosen_default(trimmed(default_backend));
  for (const auto& [name, entries] : sections) {
    const bool has_rules = name == "opcode" || name == "opname";
    if (name != comply && name != "partition" && !entries.empty())
      file.warnings.push_back(text("the section [{}] is ignored, since comply={}{}", name, comply,
                                   has_rules ? "" : suggest(name, {"opcode", "opname"})));
    for (const Entry& entry : has_rules ? entries : std::vector<Entry>()) {
      if (entry.key == "_") {
        if (name == comply && chosen_default.empty()) chosen_default = entry.value;
      } else if (const int backend = backend_index(file.backends, entry.value, text("line {}", entry.line));
                 name == comply) {
        file.rules.push_back({entry.key, backend, entry.line});
      }
    }
  }
  file.default_backend =
      backend_index(file.backends, setting(settings, "default", chosen_default), "the default");
  return file;
}

PartFile read_part_file(const std::filesystem::path& path, const std::string& backends,
                        const std::string& default_backend) {
  const std::string content = read_text_file(path);
  try {
    return parse_part_file(content, backends, default_backend);
  } catch (const Error& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

}  // namespace skewline
