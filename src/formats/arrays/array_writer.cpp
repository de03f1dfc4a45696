#include <unistd.h>

#include <array>

#include "base/atomic_file.h"
#include "base/text.h"
#include "formats/arrays/array_streams.h"
#include "formats/arrays/zip_archive.h"

namespace skewline {

ArrayWriter::ArrayWriter(std::filesystem::path path, const std::vector<std::string>& names)
    : path_(std::move(path)) {
  if (is_npy() && names.size() != 1)
    fail("cannot write {} arrays to {}: a .npy file holds one; use .npz", names.size(), path_.string());
  for (const std::string& name : names) {
    std::string pattern = path_.parent_path() / ".skewline-XXXXXX";
    const int file = mkstemp(pattern.data());
    if (file < 0) fail("cannot write {}: {}", path_.string(), last_system_error());
    unlink(pattern.c_str());
    arrays_.push_back({name, {fdopen(file, "w+b"), std::fclose}});
  }
}

bool ArrayWriter::is_npy() const { return lower_case(path_.extension().string()) == kNpySuffix; }

void ArrayWriter::spool(Array& array, std::span<const std::byte> bytes) const {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), array.spool.get()) != bytes.size())
    fail("{}", last_system_error());
}

void ArrayWriter::write_whole(size_t array, const Tensor& tensor) try {
  const EncodedNpy encoded = encode_npy(tensor);
  spool(arrays_[array], std::as_bytes(std::span(encoded.header)));
  spool(arrays_[array], encoded.elements.bytes());
} catch (const Error& error) {
  fail("cannot write {}: array '{}': {}", path_.string(), arrays_[array].name, error.what());
}

void ArrayWriter::append_row(size_t array, const Tensor& row, int64_t count) try {
  Array& stack = arrays_[array];
  if (stack.shape.empty()) {
    stack.shape = row.shape();
    stack.shape.insert(stack.shape.begin(), count);
    if (row.dtype() != DType::String) {
      const std::string header = npy_header(row.dtype(), stack.shape);
      spool(stack, std::as_bytes(std::span(header)));
    }
  }
  if (const auto first = std::span(stack.shape).subspan(1); !std::ranges::equal(row.shape(), first))
    fail("it has the shape [{}] here but [{}] in the first request, so they cannot be stacked",
         join(row.shape()), join(first));
  if (row.dtype() == DType::String)
    stack.strings.insert(stack.strings.end(), row.strings().begin(), row.strings().end());
  else
    spool(stack, row.bytes());
} catch (const Error& error) {
  fail("cannot write {}: array '{}': {}", path_.string(), arrays_[array].name, error.what());
}

void ArrayWriter::commit() {
  for (size_t index = 0; index < arrays_.size(); ++index) {
    Array& array = arrays_[index];
    if (std::ftell(array.spool.get()) == 0)
      write_whole(index, Tensor::of_strings(array.shape, std::move(array.strings)));
    if (std::fseek(array.spool.get(), 0, SEEK_SET) != 0)
      fail("cannot write {}: {}", path_.string(), last_system_error());
  }
  if (!is_npy()) return commit_archive();
  AtomicFile file(path_);
  std::array<std::byte, size_t{1} << 16> piece;
  std::FILE* source = arrays_.front().spool.get();
  while (const size_t size = std::fread(piece.data(), 1, piece.size(), source))
    file.write(std::span(piece).first(size));
  if (std::ferror(source) != 0) fail("cannot write {}: {}", path_.string(), last_system_error());
  file.commit();
}

// libzip writes a temporary file, and renames it when it closes.
void ArrayWriter::commit_archive() {
  Archive archive = open_archive(path_, ZIP_CREATE | ZIP_TRUNCATE);
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("cannot write {}: {}", path_.string(), zip_strerror(archive.get()));
  };
  check(zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1) == 0);
  for (Array& array : arrays_) {
    zip_source_t* source = zip_source_filep(archive.get(), array.spool.get(), 0, ZIP_LENGTH_TO_END);
    check(source != nullptr);
    std::ignore = array.spool.release();
    const std::string name = array.name + std::string(kNpySuffix);
    const zip_int64_t index =
        zip_file_add(archive.get(), name.c_str(), source, ZIP_FL_ENC_UTF_8 | ZIP_FL_OVERWRITE);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
}

}  // namespace skewline
