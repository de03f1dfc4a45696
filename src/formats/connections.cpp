#include "formats/connections.h"

#include <fnmatch.h>

#include "base/text.h"
#include "formats/json_file.h"
#include "formats/model_sources.h"

namespace skewline {
namespace {

constexpr const char* kUnfinished = "unfinished";
constexpr const char* kNumberAndBackend = ".[0-9][0-9][0-9][0-9][0-9]_*";

Json to_json(const Connections::Model& model) {
  return {{"file", model.file}, {"inputs", model.inputs}, {"outputs", model.outputs}};
}

std::vector<std::string> names_from(const JsonField& list) {
  std::vector<std::string> names;
  for (const JsonField& name : list.items()) names.push_back(name.string());
  return names;
}

Connections::Model model_from(const JsonField& json) {
  return {json.at("file").string(), names_from(json.at("inputs")), names_from(json.at("outputs"))};
}

bool is_part_name(const std::filesystem::path& file, const std::filesystem::path& source) {
  const std::string stem = source.stem();
  return file == file.filename() && file.extension() == source.extension() &&
         file.string().starts_with(stem) && fnmatch(kNumberAndBackend, file.c_str() + stem.size(), 0) == 0;
}

std::string ini_line(const std::string& key, const std::string& value) {
  if (value.find_first_of("\r\n") != std::string::npos)
    fail("the name '{}' holds a line break, which a .conn.ini file cannot", value);
  return key + "=" + value + "\n";
}

std::string ini_section(const std::string& name, const Connections::Model& model) {
  std::string section = "[" + name + "]\n" + ini_line("file", model.file);
  for (size_t index = 0; index < model.inputs.size(); ++index)
    section += ini_line(text("i{}", index + 1), model.inputs[index]);
  for (size_t index = 0; index < model.outputs.size(); ++index)
    section += ini_line(text("o{}", index + 1), model.outputs[index]);
  return section + "\n";
}

}  // namespace

bool is_connections_file(const std::filesystem::path& path) {
  return lower_case(path.filename().string()).ends_with(".conn.json");
}

Connections read_connections(const std::filesystem::path& path) {
  return read_json_file(path, [&](const JsonField& content) {
    if (content.find(kUnfinished))
      fail("the split that writes it has not finished; if it was stopped, run it again");
    Connections connections{model_from(content.at("source")), {}};
    for (const JsonField& part : content.at("parts").items()) connections.parts.push_back(model_from(part));
    for (const Connections::Model& part : connections.parts) require_beside(path, part.file);
    if (connections.parts.empty()) fail("it lists no part");
    return connections;
  });
}

std::string connections_as_json(const Connections& connections) try {
  Json json{{"source", to_json(connections.source)}, {"parts", Json::array()}};
  for (const Connections::Model& part : connections.parts) json["parts"].push_back(to_json(part));
  return json.dump(2) + "\n";
} catch (const Json::exception& error) {
  fail("a name cannot be written to a .conn.json file: {}", error.what());
}

std::string connections_as_ini(const Connections& connections) {
  std::string models = "[models]\n";
  std::string parts;
  for (size_t number = 0; const Connections::Model& part : connections.parts) {
    models += ini_line(text("m{}", ++number), part.file);
    parts += ini_section(part.file, part);
  }
  return ini_section("source", connections.source) + models + "\n" + parts;
}

std::string unfinished_connections(const std::set<std::string>& parts) {
  return to_text({{kUnfinished, parts}});
}

std::string part_name(const std::filesystem::path& source, size_t number, const std::string& backend) {
  return text("{}.{:05}_{}{}", source.stem().string(), number, backend, source.extension().string());
}

std::string backend_of(const std::filesystem::path& part) {
  const std::string stem = part.stem();
  // The source may be a part itself, so the last number counts.
  for (size_t place = stem.size(); place-- > 0;) {
    if (fnmatch(kNumberAndBackend, stem.c_str() + place, 0) == 0)
      return stem.substr(stem.find('_', place) + 1);
  }
  return "";
}

std::set<std::string> parts_written_for(const std::filesystem::path& path,
                                        const std::filesystem::path& source) try {
  const SortedJson json = parse_json_file(path);
  const JsonField content(json);
  const std::optional<JsonField> unfinished = content.find(kUnfinished);
  std::set<std::string> files;
  for (const JsonField& part : (unfinished ? *unfinished : content.at("parts")).items()) {
    if (const std::string file = (unfinished ? part : part.at("file")).string(); is_part_name(file, source))
      files.insert(file);
  }
  return files;
} catch (const Error&) {
  return {};
}

}  // namespace skewline
