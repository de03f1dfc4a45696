#include "formats/arrays/zip_writer.h"

#include <zip.h>

#include <array>
#include <cerrno>
#include <deque>
#include <exception>
#include <memory>

#include "base/fail.h"

namespace skewline {
namespace {

/// One of libzip's sources. No exception may pass through the library, so it waits in `thrown`.
class Source {
 public:
  explicit Source(std::exception_ptr& thrown) : thrown_(thrown) { zip_error_init(&error_); }
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() { zip_error_fini(&error_); }

  zip_source_t* create() {
    zip_source_t* source = zip_source_function_create(dispatch, this, &error_);
    if (!source) throw std::bad_alloc();
    return source;
  }

 protected:
  virtual zip_int64_t answer(zip_source_cmd_t command, void* data, zip_uint64_t length) = 0;

  zip_error_t error_{};

 private:
  static zip_int64_t dispatch(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& source = *static_cast<Source*>(state);
    if (command == ZIP_SOURCE_ERROR) return zip_error_to_data(&source.error_, data, length);
    try {
      return source.answer(command, data, length);
    } catch (...) {
      source.thrown_ = std::current_exception();
      zip_error_set(&source.error_, ZIP_ER_INTERNAL, 0);
      return -1;
    }
  }

  std::exception_ptr& thrown_;
};

class EntrySource final : public Source {
 public:
  EntrySource(const ZipEntry& entry, std::exception_ptr& thrown) : Source(thrown), entry_(entry) {}

 private:
  zip_int64_t answer(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT: {
        auto& status = *static_cast<zip_stat_t*>(data);
        status.size = entry_.size;
        status.valid |= ZIP_STAT_SIZE;
        return sizeof status;
      }
      case ZIP_SOURCE_OPEN:
        done_ = 0;
        return 0;
      case ZIP_SOURCE_READ: {
        const size_t count = std::min<size_t>(length, entry_.size - done_);
        entry_.read(done_, {static_cast<std::byte*>(data), count});
        done_ += count;
        return static_cast<zip_int64_t>(count);
      }
      default:
        return 0;
    }
  }

  const ZipEntry& entry_;
  size_t done_ = 0;
};

/// An archive that does not exist yet, and is written into a file of ours.
class FileSink final : public Source {
 public:
  FileSink(AtomicFile& file, std::exception_ptr& thrown) : Source(thrown), file_(file) {}

 private:
  zip_int64_t answer(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        zip_error_set(&error_, ZIP_ER_READ, ENOENT);
        return -1;
      case ZIP_SOURCE_WRITE:
        file_.write({static_cast<const std::byte*>(data), length});
        size_ = std::max(size_, file_.position());
        return static_cast<zip_int64_t>(length);
      case ZIP_SOURCE_TELL_WRITE:
        return static_cast<zip_int64_t>(file_.position());
      case ZIP_SOURCE_SEEK_WRITE: {
        const zip_int64_t place =
            zip_source_seek_compute_offset(file_.position(), size_, data, length, &error_);
        if (place < 0) return -1;
        file_.seek(place);
        return 0;
      }
      default:
        return 0;
    }
  }

  AtomicFile& file_;
  size_t size_ = 0;
};

}  // namespace

void write_zip(std::span<const ZipEntry> entries, AtomicFile& file, const std::filesystem::path& path) {
  // libzip before 1.10 cannot write an empty archive, which is just an end record with no counts.
  constexpr std::array<char, 22> kEmptyArchive{'P', 'K', 5, 6};
  if (entries.empty()) return file.write(std::as_bytes(std::span(kEmptyArchive)));
  std::exception_ptr thrown;
  FileSink sink(file, thrown);
  // The library reads these only when it closes the archive.
  std::deque<EntrySource> sources;
  zip_source_t* target = sink.create();
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(zip_open_from_source(target, ZIP_CREATE, nullptr),
                                                         zip_discard);
  if (!archive) {
    zip_source_free(target);
    throw std::bad_alloc();
  }
  const auto check = [&](bool succeeded) {
    if (thrown) std::rethrow_exception(thrown);
    if (!succeeded) fail("cannot write {}: {}", path.string(), zip_strerror(archive.get()));
  };
  for (const ZipEntry& entry : entries) {
    zip_source_t* source = sources.emplace_back(entry, thrown).create();
    const zip_int64_t index = zip_file_add(archive.get(), entry.name.c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  if (zip_close(archive.get()) != 0) check(false);
  std::ignore = archive.release();
}

}  // namespace skewline
