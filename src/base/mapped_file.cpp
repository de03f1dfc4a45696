#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/memory.h"
#include "base/overwrite_guard.h"

namespace skewline {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) fail("cannot open {}: {}", path.string(), last_system_error());
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail("cannot read {}: {}", path.string(), last_system_error());
  if (!S_ISREG(status.st_mode))
    fail("cannot read {}: it is {}", path.string(),
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  // A file that has only a descriptor's name, such as /proc/self/fd/3, cannot be resolved.
  std::error_code error;
  path_ = std::filesystem::canonical(path, error);
  if (error) path_ = std::filesystem::absolute(path);
  if (const auto size = static_cast<size_t>(status.st_size); size > 0) {
    const void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (data == MAP_FAILED) fail("cannot read {}: {}", path.string(), last_system_error());
    bytes_ = {static_cast<const std::byte*>(data), size};
  }
  guard_ = std::make_unique<OverwriteGuard>(path_, status, bytes_);
}

MappedFile::~MappedFile() {
  guard_.reset();
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::require_intact() const {
  if (!guard_->is_intact())
    fail<ModelError>("{} was overwritten while it was in use; open it again", path_.string());
}

bool MappedFile::is_still_at_path() const { return guard_->is_still_at_path(); }

MappedFile::Hold::Hold(const MappedFile& file) : guard_(*file.guard_), is_in_time_(guard_.hold_writers()) {}

MappedFile::Hold::~Hold() { guard_.admit_writers(); }

void MappedFile::prefetch(std::span<const std::byte> range) const {
  const size_t lead = reinterpret_cast<uintptr_t>(range.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(range.data()) - lead, lead + range.size(), MADV_WILLNEED);
}

void MappedFile::release(std::span<const std::byte> range) const {
  // Reading one byte may map the huge page around it, and with that a neighbour that was released before.
  constexpr size_t kHugePage = size_t{2} << 20;
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  if (range.size() < page) return;
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  const size_t begin = offset / kHugePage * kHugePage;
  const size_t end = std::min(round_up(offset + range.size(), kHugePage), bytes_.size());
  madvise(const_cast<std::byte*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

}  // namespace skewline
