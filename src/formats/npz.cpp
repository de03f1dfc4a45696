#include <zip.h>

#include <array>
#include <deque>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "base/memory.h"
#include "base/text.h"
#include "formats/npy.h"

namespace skewline {
namespace {

constexpr std::string_view kSuffix = ".npy";

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const std::filesystem::path& path, int flags) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), flags, &code), zip_discard);
  if (!archive) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    fail("{}", reason);
  }
  return archive;
}

Tensor read_entry(zip_t* archive, const zip_stat_t& entry) try {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, entry.index, 0),
                                                                zip_fclose);
  if (!file) fail("{}", zip_strerror(archive));
  const auto buffer = std::make_shared<Buffer>(entry.size);
  // The checksum is tested only by a read past the end.
  char beyond = 0;
  if (std::cmp_not_equal(zip_fread(file.get(), buffer->data(), entry.size), entry.size) ||
      zip_fread(file.get(), &beyond, 1) != 0) {
    fail("it is damaged ({})", zip_file_strerror(file.get()));
  }
  return decode_npy({buffer->data(), buffer->size()}, buffer);
} catch (const Error& error) {
  fail("entry '{}': {}", entry.name, error.what());
}

NamedTensors read_archive(const std::filesystem::path& path) {
  const Archive archive = open_archive(path, ZIP_RDONLY);
  NamedTensors arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, 0, &entry) != 0) fail("{}", zip_strerror(archive.get()));
    std::string_view name = entry.name;
    if (name.ends_with(kSuffix)) name.remove_suffix(kSuffix.size());
    arrays.emplace_back(name, read_entry(archive.get(), entry));
  }
  return arrays;
}

EncodedNpy encode_named(const std::string& name, const Tensor& tensor) try {
  return encode_npy(tensor);
} catch (const Error& error) {
  fail("array '{}': {}", name, error.what());
}

// libzip writes a temporary file, and renames it when it closes.
void write_archive(const NamedTensors& arrays, const std::filesystem::path& path) try {
  std::deque<EncodedNpy> encoded;
  for (const auto& [name, tensor] : arrays) encoded.push_back(encode_named(name, tensor));
  Archive archive = open_archive(path, ZIP_CREATE | ZIP_TRUNCATE);
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("{}", zip_strerror(archive.get()));
  };
  check(zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1) == 0);
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::span<const std::byte> elements = encoded[i].elements.bytes();
    const std::array<zip_buffer_fragment_t, 2> pieces{{
        {reinterpret_cast<zip_uint8_t*>(encoded[i].header.data()), encoded[i].header.size()},
        {reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(elements.data())), elements.size()},
    }};
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), pieces.data(), pieces.size(), 0);
    check(source != nullptr);
    const std::string name = arrays[i].first + std::string(kSuffix);
    const zip_int64_t index =
        zip_file_add(archive.get(), name.c_str(), source, ZIP_FL_ENC_UTF_8 | ZIP_FL_OVERWRITE);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
} catch (const Error& error) {
  fail("cannot write {}: {}", path.string(), error.what());
}

}  // namespace

NamedTensors read_arrays(const std::filesystem::path& path) {
  const auto file = std::make_shared<MappedFile>(path);
  try {
    const std::string_view start(reinterpret_cast<const char*>(file->bytes().data()), file->bytes().size());
    if (start.starts_with("PK")) return read_archive(path);
    return {{"", decode_npy(file->bytes(), file)}};
  } catch (const Error& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

void write_arrays(const NamedTensors& arrays, const std::filesystem::path& path) {
  if (lower_case(path.extension().string()) != kSuffix) {
    write_archive(arrays, path);
    return;
  }
  if (arrays.size() != 1)
    fail("cannot write {} arrays to {}: a .npy file holds one; use .npz", arrays.size(), path.string());
  const EncodedNpy encoded = encode_named(arrays[0].first, arrays[0].second);
  AtomicFile file(path);
  file.write(encoded.header);
  file.write(encoded.elements.bytes());
  file.commit();
}

}  // namespace skewline
