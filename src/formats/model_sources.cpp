#include "formats/model_sources.h"

#include <algorithm>

#include "base/fail.h"
#include "base/unicode.h"
#include "formats/connections.h"
#include "formats/onnx/onnx_scan.h"

namespace skewline {
namespace {

using Path = std::filesystem::path;

std::vector<Path> parts_of(const Path& list) try {
  std::vector<Path> parts;
  for (const Connections::Model& part : read_connections(list).parts)
    parts.push_back(list.parent_path() / part.file);
  return parts;
} catch (const Error&) {
  return {};
}

bool leads_outside(const Path& relative) {
  return relative.empty() || relative.is_absolute() || *relative.begin() == "..";
}

}  // namespace

SourceFiles::SourceFiles(const ModelSource& source) {
  const auto* path = std::get_if<Path>(&source);
  if (!path) return;
  main = resolved(*path);
  for (const Path& model : is_connections_file(*path) ? parts_of(*path) : std::vector{*path}) {
    if (model != *path) others.push_back(resolved(model));
    std::ranges::copy(data_files_of(model), std::back_inserter(others));
  }
  access = access_like(main);
  for (const Path& file : others) access &= access_like(file);
}

bool SourceFiles::contains(const Path& path) const {
  const Path file = resolved(path);
  return file == main || std::ranges::count(others, file) > 0;
}

Path resolved(const Path& path) {
  std::error_code error;
  const Path file = weakly_canonical(absolute(path, error), error);
  return error ? path : file;
}

std::vector<Path> data_files_of(const Path& model) try {
  const MappedFile file(model);
  std::vector<Path> files;
  for (const std::string& location : external_locations({file.bytes(), &file}))
    files.push_back(resolved(model.parent_path() / location));
  return files;
} catch (const Error&) {
  return {};
}

void require_beside(const Path& owner, const std::string& name) {
  const Path relative = Path(name).lexically_normal();
  if (leads_outside(relative) || name.find('\0') != std::string::npos)
    fail("'{}' is not inside the model's folder", printable(name));
  const Path target = resolved(owner.parent_path() / name);
  const Path store = resolved(owner).parent_path();
  if (leads_outside(target.lexically_relative(resolved(folder_of(owner)))) && target.parent_path() != store &&
      target != store / relative)
    fail("'{}' is a link to {}, which is not inside the model's folder; if it belongs there, copy it", name,
         target.string());
}

}  // namespace skewline
