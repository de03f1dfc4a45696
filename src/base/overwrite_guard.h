#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <span>

#include "base/descriptor.h"

namespace skewline {

/// Keeps a mapping's bytes as they were when somebody writes its file in place, at no cost until then.
///
/// It takes a lease, so the system stalls a writer and signals us. The handler moves the mapping onto a
/// private copy, and lets the writer go on. Only a file's owner gets a lease, and not on every file system.
/// Without one, a truncated mapping reads as zeros instead of ending the process, and `is_intact` tells.
class OverwriteGuard {
 public:
  /// `path` is absolute, and `status` is what the file was like when it was mapped.
  OverwriteGuard(const std::filesystem::path& path, const struct stat& status,
                 std::span<const std::byte> mapping);
  OverwriteGuard(const OverwriteGuard&) = delete;
  OverwriteGuard& operator=(const OverwriteGuard&) = delete;
  ~OverwriteGuard();

  /// Whether all that was read from the mapping so far is what the file held at first.
  bool is_intact();
  bool is_still_at_path() const;

  /// Between these two calls a stalled writer stays so. The first returns whether the file itself is as it
  /// was.
  bool hold_writers();
  void admit_writers();

 private:
  enum class State : uint8_t { Leased, Unleased, Copied, Damaged };
  class Registry;

  void take_lease();
  void move_to_copy(int source);
  void end_lease();
  bool is_same_file(const struct stat& status) const;
  bool is_unmodified(const struct stat& status) const;

  std::filesystem::path path_;
  std::filesystem::path folder_;
  struct stat status_;
  std::span<const std::byte> mapping_;
  Descriptor lease_;
  std::atomic<State> state_ = State::Unleased;
  std::atomic<int> holds_ = 0;
  OverwriteGuard* previous_ = nullptr;
  OverwriteGuard* next_ = nullptr;
};

}  // namespace skewline
