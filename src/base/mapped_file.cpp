#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/memory.h"

namespace skewline {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail("cannot open {}: {}", path.string(), last_system_error());
  struct stat status{};
  std::string problem;
  if (fstat(file, &status) != 0) {
    problem = last_system_error();
  } else if (!S_ISREG(status.st_mode)) {
    problem = S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file";
  } else if (const auto size = static_cast<size_t>(status.st_size); size > 0) {
    const void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED)
      problem = last_system_error();
    else
      bytes_ = {static_cast<const std::byte*>(data), size};
  }
  close(file);
  if (!problem.empty()) fail("cannot read {}: {}", path.string(), problem);
  inode_ = status.st_ino;
  path_ = std::filesystem::weakly_canonical(path);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

std::string_view MappedFile::text(size_t limit) const {
  if (bytes_.size() > limit) fail("it is longer than the limit of {} bytes", limit);
  return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
}

bool MappedFile::is_still_at_path() const {
  struct stat status{};
  return stat(path_.c_str(), &status) == 0 && status.st_ino == inode_;
}

void MappedFile::prefetch(std::span<const std::byte> range) const {
  const size_t lead = reinterpret_cast<uintptr_t>(range.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(range.data()) - lead, lead + range.size(), MADV_WILLNEED);
}

void MappedFile::release(std::span<const std::byte> range) const {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  const size_t begin = round_up(offset, page);
  const size_t end = (offset + range.size()) / page * page;
  if (begin < end) madvise(const_cast<std::byte*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

}  // namespace skewline
