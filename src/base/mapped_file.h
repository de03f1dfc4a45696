#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace skewline {

/// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

  /// Throws if the file is longer than `limit`.
  std::string_view text(size_t limit) const;
  /// Absolute, with links resolved.
  const std::filesystem::path& path() const { return path_; }

  /// Whether the path still leads to the file that was mapped.
  bool is_still_at_path() const;

  /// Has the system start to read `range` from the disk, if it does not hold it.
  void prefetch(std::span<const std::byte> range) const;

  /// Drops the pages of `range` from this process. They come back if they are read again.
  void release(std::span<const std::byte> range) const;

 private:
  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
  uint64_t inode_ = 0;
};

/// For one who only glances at many places in files. The system may map 2 MiB around each, which would add up
/// to the whole file.
class PageTrail {
 public:
  /// Says that `bytes` of a file, which may be null, are done with. Now and then that gives its pages back.
  void pass(const MappedFile* file, size_t bytes) {
    constexpr size_t kLongest = size_t{8} << 20;
    if (!file || (passed_ += bytes) < kLongest) return;
    file->release(file->bytes());
    passed_ = 0;
  }

 private:
  size_t passed_ = 0;
};

}  // namespace skewline
