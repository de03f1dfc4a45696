#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/atomic_file.h"

namespace skewline {

struct ZipEntry {
  std::string name;
  size_t size;
  /// Fills the buffer with the bytes from `offset` on.
  std::function<void(size_t offset, std::span<std::byte> buffer)> read;
};

/// Writes an uncompressed archive into a new file. `path` names that in messages.
void write_zip(std::span<const ZipEntry> entries, AtomicFile& file, const std::filesystem::path& path);

}  // namespace skewline
