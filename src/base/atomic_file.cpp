#include "base/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <random>
#include <thread>
#include <utility>

#include "base/fail.h"

namespace skewline {
namespace {

std::filesystem::path draft_beside(const std::filesystem::path& path) {
  std::random_device random;
  return path.parent_path() / text(".skewline-{:08x}{:08x}.tmp", random(), random());
}

/// A file without a name leaves nothing behind if the process is killed. It gets its name through /proc.
int open_unnamed(const std::filesystem::path& folder, mode_t mode) {
  static const bool kCanBeNamed = access("/proc/self/fd", F_OK) == 0;
  return kCanBeNamed ? open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1;
}

void inherit_access(int file, const std::filesystem::path& path, const struct stat& old) {
  mode_t allowed = ACCESSPERMS;
  constexpr const char* kAccessList = "system.posix_acl_access";
  // What one group was allowed must not pass to another.
  if (fchown(file, old.st_uid, old.st_gid) != 0 && fchown(file, -1, old.st_gid) != 0) allowed &= ~S_IRWXG;
  std::string list(std::max<ssize_t>(getxattr(path.c_str(), kAccessList, nullptr, 0), 0), '\0');
  if (list.empty())
    fremovexattr(file, kAccessList);
  else if (getxattr(path.c_str(), kAccessList, list.data(), list.size()) < 0 ||
           fsetxattr(file, kAccessList, list.data(), list.size(), 0) != 0)
    allowed &= ~S_IRWXG;
  fchmod(file, old.st_mode & allowed);
}

}  // namespace

Access access_like(const std::filesystem::path& source) {
  struct stat status{};
  if (stat(source.c_str(), &status) != 0) return Access::all;
  return Access::owner_all | ((status.st_mode & S_IRGRP) != 0 ? Access::group_all : Access::none) |
         ((status.st_mode & S_IROTH) != 0 ? Access::others_all : Access::none);
}

AtomicFile::AtomicFile(const std::filesystem::path& path, Access access) : path_(path) {
  struct stat existing{};
  replaces_ = stat(path.c_str(), &existing) == 0;
  if (replaces_ && !S_ISREG(existing.st_mode))
    fail("cannot write {}: it is not a regular file", path.string());
  const mode_t mode = replaces_ ? S_IRUSR | S_IWUSR : DEFFILEMODE & static_cast<mode_t>(access);
  int file = open_unnamed(folder_of(path), mode);
  if (file < 0) {
    draft_ = draft_beside(path);
    file = open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  }
  if (file < 0 || !(file_ = fdopen(file, "wb"))) fail_to_write();
  if (replaces_) inherit_access(file, path, existing);
}

AtomicFile::~AtomicFile() {
  if (file_) std::fclose(file_);
  if (!draft_.empty()) std::remove(draft_.c_str());
}

void AtomicFile::restrict_to(Access access) {
  struct stat status{};
  if (fstat(fileno(file_), &status) == 0) fchmod(fileno(file_), status.st_mode & static_cast<mode_t>(access));
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail_to_write();
  position_ += bytes.size();
}

void AtomicFile::seek(size_t position) {
  if (fseeko(file_, static_cast<off_t>(position), SEEK_SET) != 0) fail_to_write();
  position_ = position;
}

void AtomicFile::close() {
  if (!file_) return;
  // A power cut must not trade the old file for one that never reached the disk.
  if (std::fflush(file_) != 0 || (replaces_ && fsync(fileno(file_)) != 0)) fail_to_write();
  if (draft_.empty()) {
    const std::filesystem::path name = draft_beside(path_);
    const std::string unnamed = text("/proc/self/fd/{}", fileno(file_));
    if (linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) fail_to_write();
    draft_ = name;
  }
  if (std::fclose(std::exchange(file_, nullptr)) != 0) fail_to_write();
}

void AtomicFile::commit_as(const std::filesystem::path& path) {
  close();
  if (std::rename(draft_.c_str(), path.c_str()) != 0) fail_to_write();
  draft_.clear();
}

bool AtomicFile::link_as(const std::filesystem::path& path) {
  return link(draft_.c_str(), path.c_str()) == 0;
}

void AtomicFile::fail_to_write() const { fail("cannot write {}: {}", path_.string(), last_system_error()); }

FolderLock::FolderLock(const std::filesystem::path& folder)
    : folder_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  // Ours is held only to rename files. One that lasts is another program's, perhaps of the one that runs us.
  constexpr int kTries = 1000;
  for (int tries = 0; tries < kTries && flock(folder_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

FolderLock::~FolderLock() {
  if (folder_ < 0) return;
  flock(folder_, LOCK_UN);
  close(folder_);
}

std::filesystem::path folder_of(const std::filesystem::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail("cannot make the folder {}: {}", path.string(), error.message());
}

}  // namespace skewline
