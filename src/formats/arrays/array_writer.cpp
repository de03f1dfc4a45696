#include <fcntl.h>
#include <unistd.h>

#include <unordered_set>

#include "base/text.h"
#include "base/unicode.h"
#include "formats/arrays/array_streams.h"
#include "formats/arrays/zip_writer.h"

namespace skewline {
namespace {

/// Throws unless the entry would give the name back as it is.
std::string entry_name(const std::string& array, const std::filesystem::path& path) {
  std::string entry = array + std::string(kNpySuffix);
  const char* problem = array.find('\0') != std::string::npos ? "holds a NUL"
                        : !is_utf8(array)                     ? "is not UTF-8"
                        : entry.size() > UINT16_MAX           ? "is too long"
                                                              : nullptr;
  if (problem)
    fail("cannot write {}: the name '{}' {}, which a .npz file does not allow", path.string(),
         printable(array.substr(0, 200)), problem);
  return entry;
}

}  // namespace

ArrayWriter::ArrayWriter(std::filesystem::path path, const std::vector<std::string>& names)
    : path_(std::move(path)) {
  if (is_npy() && names.size() != 1)
    fail("cannot write {} arrays to {}: a .npy file holds one; use .npz", names.size(), path_.string());
  for (const std::string& name : names) {
    if (!is_npy()) entry_name(name, path_);
    arrays_.push_back({name});
  }
  std::string pattern = path_.parent_path() / ".skewline-XXXXXX";
  spool_ = Descriptor(mkostemp(pattern.data(), O_CLOEXEC));
  if (!spool_) fail("cannot write {}: {}", path_.string(), last_system_error());
  unlink(pattern.c_str());
}

bool ArrayWriter::is_npy() const { return lower_case(path_.extension().string()) == kNpySuffix; }

void ArrayWriter::begin(Array& array, const std::string& header, size_t element_bytes) {
  array.start = spool_size_;
  array.size = header.size() + element_bytes;
  spool_size_ += array.size;
  spool(array, std::as_bytes(std::span(header)));
}

void ArrayWriter::spool(Array& array, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(spool_.get(), bytes.data(), bytes.size(), array.start + array.written);
    if (count < 0) fail("{}", last_system_error());
    array.written += count;
    bytes = bytes.subspan(count);
  }
}

void ArrayWriter::read_back(size_t offset, std::span<std::byte> buffer) const {
  if (std::cmp_not_equal(pread(spool_.get(), buffer.data(), buffer.size(), offset), buffer.size()))
    fail("cannot write {}: {}", path_.string(), last_system_error());
}

void ArrayWriter::write_whole(size_t array, const Tensor& tensor) try {
  const EncodedNpy encoded = encode_npy(tensor);
  begin(arrays_[array], encoded.header, encoded.elements.byte_size());
  spool(arrays_[array], encoded.elements.bytes());
} catch (const Error& error) {
  fail("cannot write {}: array '{}': {}", path_.string(), arrays_[array].name, error.what());
}

void ArrayWriter::append_row(size_t array, const Tensor& row, int64_t count) try {
  Array& stack = arrays_[array];
  if (stack.shape.empty()) {
    stack.shape = row.shape();
    stack.shape.insert(stack.shape.begin(), count);
    if (row.dtype() != DType::String)
      begin(stack, npy_header(row.dtype(), stack.shape), count * row.byte_size());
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
    if (array.size == 0) write_whole(index, Tensor::of_strings(array.shape, std::move(array.strings)));
  }
  AtomicFile file(path_);
  if (is_npy()) {
    std::vector<std::byte> piece(size_t{1} << 16);
    while (file.position() < spool_size_) {
      piece.resize(std::min(piece.size(), spool_size_ - file.position()));
      read_back(file.position(), piece);
      file.write(piece);
    }
  } else {
    std::vector<ZipEntry> entries;
    // A model may list one output twice.
    std::unordered_set<std::string_view> names;
    for (const Array& array : arrays_) {
      if (!names.insert(array.name).second) continue;
      entries.push_back(
          {entry_name(array.name, path_), array.size,
           [&](size_t offset, std::span<std::byte> buffer) { read_back(array.start + offset, buffer); }});
    }
    write_zip(entries, file, path_);
  }
  file.commit();
}

void write_archive(const NamedTensors& arrays, const std::filesystem::path& path, Access access) {
  std::vector<ZipEntry> entries;
  for (const auto& [name, tensor] : arrays) {
    const EncodedNpy npy = encode_npy(tensor);
    const auto read = [npy](size_t offset, std::span<std::byte> buffer) {
      for (const std::span<const std::byte> part :
           {std::as_bytes(std::span(npy.header)), npy.elements.bytes()}) {
        const size_t skipped = std::min(offset, part.size());
        const size_t count = std::min(buffer.size(), part.size() - skipped);
        std::ranges::copy(part.subspan(skipped, count), buffer.begin());
        buffer = buffer.subspan(count);
        offset -= skipped;
      }
    };
    entries.push_back({entry_name(name, path), npy.header.size() + npy.elements.byte_size(), read});
  }
  AtomicFile file(path, access);
  write_zip(entries, file, path);
  file.commit();
}

}  // namespace skewline
