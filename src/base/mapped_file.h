#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace skewline {

class OverwriteGuard;

/// A whole file, mapped read-only. Its bytes stay as they were if the file is written in place, wherever the
/// system allows that; see OverwriteGuard.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

  /// Absolute, with links resolved.
  const std::filesystem::path& path() const { return path_; }

  /// Throws if what was read from here may be of a later version of the file. Call it after reading, before
  /// the result leaves.
  void require_intact() const;

  /// Whether the path still leads to a file with these bytes.
  bool is_still_at_path() const;

  /// Stalls whoever is about to write the file, for the sake of a library that has mapped it by its path.
  class Hold {
   public:
    explicit Hold(const MappedFile& file);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    /// False if a writer came first.
    bool is_in_time() const { return is_in_time_; }

   private:
    OverwriteGuard& guard_;
    bool is_in_time_;
  };

  /// Has the system start to read `range` from the disk, if it does not hold it.
  void prefetch(std::span<const std::byte> range) const;

  /// Drops the pages of `range` from this process. They come back if they are read again.
  void release(std::span<const std::byte> range) const;

 private:
  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
  std::unique_ptr<OverwriteGuard> guard_;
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
