#include "base/atomic_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <random>
#include <utility>

#include "base/fail.h"

namespace skewline {

AtomicFile::AtomicFile(const std::filesystem::path& path) : path_(path) {
  struct stat existing{};
  const bool replaces = stat(path.c_str(), &existing) == 0;
  if (replaces && !S_ISREG(existing.st_mode))
    fail("cannot write {}: it is not a regular file", path.string());
  draft_ = path.parent_path() / text(".skewline-{:08x}.tmp", std::random_device{}());
  file_ = std::fopen(draft_.c_str(), "wbxe");
  if (!file_) fail_to_write();
  if (replaces) fchmod(fileno(file_), existing.st_mode);
}

AtomicFile::~AtomicFile() {
  if (file_) std::fclose(file_);
  if (!draft_.empty()) std::remove(draft_.c_str());
  if (!alias_.empty()) std::remove(alias_.c_str());
}

std::string AtomicFile::add_alias() {
  const std::filesystem::path alias = draft_.string() + ".data";
  if (link(draft_.c_str(), alias.c_str()) == 0) alias_ = alias;
  return alias_.filename();
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail_to_write();
  size_ += bytes.size();
}

void AtomicFile::close() {
  if (file_ && std::fclose(std::exchange(file_, nullptr)) != 0) fail_to_write();
}

void AtomicFile::commit() {
  close();
  if (std::rename(draft_.c_str(), path_.c_str()) != 0) fail_to_write();
  draft_.clear();
}

void FileBatch::commit() {
  for (AtomicFile& file : files_) file.close();
  for (AtomicFile& file : files_) file.commit();
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail("cannot make the folder {}: {}", path.string(), error.message());
}

void AtomicFile::fail_to_write() const { fail("cannot write {}: {}", path_.string(), last_system_error()); }

}  // namespace skewline
