#pragma once

#include <cstddef>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <span>
#include <string_view>

namespace skewline {

/// A file that appears under its name whole, at `commit`, or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view bytes) { write(std::as_bytes(std::span(bytes))); }
  size_t size() const { return size_; }

  /// Ends the writing, so that a full disk shows before anything is replaced.
  void close();
  void commit();

  /// A second name for it in the same folder, which lasts as long as this object. Empty if the file system
  /// has no hard links.
  std::string add_alias();

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::filesystem::path draft_;
  std::filesystem::path alias_;
  std::FILE* file_ = nullptr;
  size_t size_ = 0;
};

/// Files of which none appears until all are complete.
class FileBatch {
 public:
  AtomicFile& add(const std::filesystem::path& path) { return files_.emplace_back(path); }
  /// The same, for one that appears before all those that were added so far.
  AtomicFile& add_first(const std::filesystem::path& path) { return files_.emplace_front(path); }
  /// They appear in the order in which they were added.
  void commit();

 private:
  std::deque<AtomicFile> files_;
};

/// With its parents, unless it is there.
void make_folder(const std::filesystem::path& path);

}  // namespace skewline
