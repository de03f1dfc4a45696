#include "formats/parts_draft.h"

#include <unistd.h>

namespace skewline {

PartsDraft::PartsDraft(const std::filesystem::path& folder, SourceFiles source)
    : folder_(folder.empty() ? "." : folder), source_(std::move(source)) {
  make_folder(folder_);
}

void PartsDraft::add(const std::string& file, Module part) {
  onnx_parts_.emplace_back(modules_.emplace_back(std::move(part)), folder_ / file, source_);
}

void PartsDraft::add(const std::string& file, std::string_view encoded) {
  AtomicFile& part = other_parts_.emplace_back(folder_ / file, source_.access);
  part.write(encoded);
  part.close();
}

void PartsDraft::commit(const Connections& connections) {
  const std::string stem = folder_ / std::filesystem::path(connections.source.file).stem();
  const std::string json_path = stem + ".conn.json";
  const std::string ini_path = stem + ".conn.ini";
  const FolderLock lock(folder_);
  std::set<std::string> stale = parts_written_for(json_path, connections.source.file);
  std::set<std::string> touched = stale;
  for (const Connections::Model& part : connections.parts) {
    touched.insert(part.file);
    stale.erase(part.file);
  }

  DataOwners owners(folder_, source_);
  for (OnnxDraft& part : onnx_parts_) part.finish(owners);
  const auto fill = [](AtomicFile& file, const std::string& content) {
    file.write(content);
    file.close();
  };
  AtomicFile ini(ini_path, source_.access);
  fill(ini, connections_as_ini(connections));
  AtomicFile json(json_path, source_.access);
  fill(json, connections_as_json(connections));
  AtomicFile unfinished(json_path, source_.access);
  fill(unfinished, unfinished_connections(touched));

  std::remove(ini_path.c_str());
  unfinished.commit();
  for (OnnxDraft& part : onnx_parts_) part.commit();
  for (AtomicFile& part : other_parts_) part.commit();
  for (const std::string& name : stale) {
    const std::filesystem::path part = folder_ / name;
    if (source_.contains(part)) continue;
    for (const std::filesystem::path& data : owners.owned_by(part)) unlink(data.c_str());
    unlink(part.c_str());
  }
  ini.commit();
  json.commit();
}

}  // namespace skewline
