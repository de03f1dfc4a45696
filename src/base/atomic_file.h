#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <span>
#include <string_view>

namespace skewline {

/// The most that others may do with a file that is written. What is made from a private file stays private.
using Access = std::filesystem::perms;

/// What a file that is made from this one may allow. Everything, if there is no such file.
Access access_like(const std::filesystem::path& source);

/// A file that appears under its name whole, at `commit`, or not at all. It takes over the owner and the
/// permissions of the file that it replaces, so `access` limits only a new one.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path, Access access = Access::all);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Limits a file that replaces another too. It must come before `write`.
  void restrict_to(Access access);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view bytes) { write(std::as_bytes(std::span(bytes))); }
  /// Where the next byte goes.
  size_t position() const { return position_; }
  void seek(size_t position);

  /// Ends the writing, so that a full disk shows before anything is replaced.
  void close();
  void commit() { commit_as(path_); }
  /// Under another name in the same folder.
  void commit_as(const std::filesystem::path& path);

  /// Makes the closed file appear under a free name too. False if the file system has no hard links.
  bool link_as(const std::filesystem::path& path);

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  /// Empty while the file has no name, and after `commit`.
  std::filesystem::path draft_;
  std::FILE* file_ = nullptr;
  size_t position_ = 0;
  bool replaces_ = false;
};

/// Keeps other Skewline processes from changing the same set of files at the same time.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  int folder_;
};

/// "." for a bare name.
std::filesystem::path folder_of(const std::filesystem::path& file);

/// With its parents, unless it is there.
void make_folder(const std::filesystem::path& path);

}  // namespace skewline
