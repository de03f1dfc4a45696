#include "formats/connections.h"

#include "base/text.h"
#include "formats/json_file.h"

namespace skewline {
namespace {

Json to_json(const Connections::Model& model) {
  return {{"file", model.file}, {"inputs", model.inputs}, {"outputs", model.outputs}};
}

Connections::Model model_from(const SortedJson& json) {
  return {json.at("file"), json.at("inputs").get<std::vector<std::string>>(),
          json.at("outputs").get<std::vector<std::string>>()};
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
  return read_json_file(path, [](const SortedJson& content) {
    Connections connections{model_from(content.at("source")), {}};
    for (const SortedJson& part : content.at("parts")) {
      const std::filesystem::path file = connections.parts.emplace_back(model_from(part)).file;
      if (file.empty() || file.is_absolute() || *file.lexically_normal().begin() == "..")
        fail("the part '{}' is not inside its folder", file.string());
    }
    if (connections.parts.empty()) fail("it lists no part");
    return connections;
  });
}

void draft_connections(const Connections& connections, const std::filesystem::path& folder,
                       FileBatch& batch) try {
  Json json{{"source", to_json(connections.source)}, {"parts", Json::array()}};
  std::string models = "[models]\n";
  std::string parts;
  for (const Connections::Model& part : connections.parts) {
    json["parts"].push_back(to_json(part));
    models += ini_line(text("m{}", json["parts"].size()), part.file);
    parts += ini_section(part.file, part);
  }
  const std::string stem = std::filesystem::path(connections.source.file).stem();
  batch.add(folder / (stem + ".conn.ini"))
      .write(ini_section("source", connections.source) + models + "\n" + parts);
  batch.add(folder / (stem + ".conn.json")).write(json.dump(2) + "\n");
} catch (const Json::exception& error) {
  fail("a name cannot be written to a .conn.json file: {}", error.what());
}

}  // namespace skewline
