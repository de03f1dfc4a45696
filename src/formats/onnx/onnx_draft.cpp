#include "formats/onnx/onnx_draft.h"

#include <algorithm>

#include "base/memory.h"
#include "base/text.h"
#include "formats/connections.h"
#include "formats/onnx/onnx.h"

namespace skewline {
namespace {

using Path = std::filesystem::path;

/// What a rename onto `path` replaces. A link there is itself replaced, and its target stays.
Path entry_of(const Path& path) { return resolved(folder_of(path)) / path.filename(); }

bool is_taken(const Path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));
}

bool is_named_after(const Path& data, const Path& model) {
  const Path stem = Path(data).replace_extension();
  const bool is_numbered = stem.extension().string().find_first_not_of(".0123456789") == std::string::npos;
  return data.extension() == ".data" &&
         (stem == model || (is_numbered && Path(stem).replace_extension() == model));
}

}  // namespace

DataOwners::DataOwners(const Path& folder, const SourceFiles& source) : folder_(folder), source_(source) {}

bool DataOwners::serves_another(const Path& data, const Path& model) {
  if (!users_) {
    users_.emplace();
    for (const Path& file : source_.others) (*users_)[file].insert(source_.main);
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
      // A backup is often called model.onnx.old.
      if (lower_case(entry.path().filename().string()).find(".onnx") == std::string::npos) continue;
      for (const Path& file : data_files_of(entry)) (*users_)[file].insert(resolved(entry));
    }
  }
  const auto found = users_->find(data);
  return found != users_->end() && found->second.size() > found->second.count(model);
}

std::vector<Path> DataOwners::owned_by(const Path& model) {
  const Path self = entry_of(model);
  std::vector<Path> files = data_files_of(model);
  std::erase_if(files,
                [&](const Path& data) { return !is_named_after(data, self) || serves_another(data, self); });
  return files;
}

Path DataOwners::choose_name(const Path& model, const std::vector<Path>& replaceable, const Path& excluded) {
  const Path self = entry_of(model);
  for (int number = 0;; ++number) {
    Path name = self.string() + (number == 0 ? ".data" : text(".{}.data", number));
    if (name == excluded) continue;
    // A model whose data is missing must not find ours in its place.
    if (std::ranges::count(replaceable, name) > 0 || (!is_taken(name) && !serves_another(name, self)))
      return name;
  }
}

OnnxDraft::OnnxDraft(const Module& module, const Path& path, const SourceFiles& source)
    : module_(module), path_(path), access_(source.access), replaces_source_(resolved(path) == source.main) {
  if (is_connections_file(path))
    fail("cannot write a model to {}: that name is for a list of parts", path.string());
  if (std::ranges::count(source.others, resolved(path)) > 0)
    fail("cannot write {}: {} needs that file", path.string(), source.main.string());
  if (!module.has_external_data && stream_onnx(module, open_model(model_))) {
    model_->close();
    return;
  }
  model_.reset();
  encode_onnx(module, [&](const Tensor& tensor, const std::string&, const Graph&) {
    if (!data_) open_data();
    // Runtimes map large tensors, and ONNX asks for those to start on a page.
    const size_t alignment = tensor.byte_size() >= (size_t{1} << 20) ? 4096 : kCacheLine;
    data_->write(std::string(round_up(data_->position(), alignment) - data_->position(), '\0'));
    offsets_.push_back(data_->position());
    write_elements(tensor, *data_);
    return ExternalLocation{};
  });
  if (data_) data_->close();
}

AtomicFile& OnnxDraft::open_model(std::optional<AtomicFile>& file) const {
  file.emplace(path_, access_);
  // Small tensors move from the data into the model, whose permissions were not chosen for them.
  if (replaces_source_) file->restrict_to(access_);
  return *file;
}

void OnnxDraft::open_data() {
  const Path usual = path_.string() + ".data";
  const Access access = access_ & access_like(path_);
  data_.emplace(usual, access);
  if (std::ranges::count(data_files_of(path_), resolved(usual)) == 0) data_->restrict_to(access);
}

void OnnxDraft::write_model(std::optional<AtomicFile>& file, const Path& data) const {
  auto offset = offsets_.begin();
  open_model(file).write(encode_onnx(module_, [&](const Tensor&, const std::string&, const Graph&) {
    return ExternalLocation{data.filename(), *offset++};
  }));
  file->close();
}

void OnnxDraft::finish(DataOwners& owners) {
  obsolete_ = owners.owned_by(path_);
  if (data_) data_path_ = owners.choose_name(path_, obsolete_);
  if (!model_) write_model(model_, data_path_);
  if (!data_ || !is_taken(data_path_)) return;
  interim_data_path_ = owners.choose_name(path_, {}, data_path_);
  write_model(interim_model_, interim_data_path_);
}

void OnnxDraft::commit() {
  if (interim_model_ && data_->link_as(interim_data_path_)) {
    interim_model_->commit();
    obsolete_.push_back(interim_data_path_);
  } else if (interim_model_) {
    // Without hard links, the other name stays.
    data_path_ = interim_data_path_;
    model_.reset();
  }
  if (data_) data_->commit_as(data_path_);
  (model_ ? model_ : interim_model_)->commit();
  for (const Path& file : obsolete_) {
    if (file != data_path_) std::remove(file.c_str());
  }
}

void write_onnx(const Module& module, const Path& path, const SourceFiles& source) {
  OnnxDraft draft(module, path, source);
  const FolderLock lock(folder_of(path));
  DataOwners owners(folder_of(path), source);
  draft.finish(owners);
  draft.commit();
}

}  // namespace skewline
