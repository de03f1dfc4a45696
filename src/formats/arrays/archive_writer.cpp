#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <deque>

#include "formats/arrays/array_streams.h"
#include "formats/arrays/zip_archive.h"

namespace skewline {
namespace {

void fill_archive(const NamedTensors& arrays, const std::filesystem::path& path) {
  // libzip reads these only when it closes.
  std::deque<EncodedNpy> encoded;
  Archive archive = open_archive(path, ZIP_CREATE | ZIP_TRUNCATE);
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("{}", zip_strerror(archive.get()));
  };
  for (const auto& [name, tensor] : arrays) {
    EncodedNpy& npy = encoded.emplace_back(encode_npy(tensor));
    const std::span<const std::byte> elements = npy.elements.bytes();
    const std::array<zip_buffer_fragment_t, 2> fragments{
        {{reinterpret_cast<zip_uint8_t*>(npy.header.data()), npy.header.size()},
         {reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(elements.data())), elements.size()}}};
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), fragments.data(), fragments.size(), 0);
    check(source != nullptr);
    const zip_int64_t index =
        zip_file_add(archive.get(), (name + std::string(kNpySuffix)).c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
}

void flush_to_disk(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const std::string failure = file >= 0 && fsync(file) == 0 ? "" : last_system_error();
  if (file >= 0) close(file);
  if (!failure.empty()) fail("{}", failure);
}

}  // namespace

void write_archive(const NamedTensors& arrays, const std::filesystem::path& path) {
  const std::filesystem::path draft = path.parent_path() / text(".skewline-{}-{}.tmp", getpid(), gettid());
  try {
    if (std::error_code code; exists(path, code) && !is_regular_file(path, code))
      fail("it is not a regular file");
    fill_archive(arrays, draft);
    flush_to_disk(draft);
    if (std::rename(draft.c_str(), path.c_str()) != 0) fail("{}", last_system_error());
  } catch (const Error& error) {
    std::remove(draft.c_str());
    fail("cannot write {}: {}", path.string(), error.what());
  }
}

}  // namespace skewline
