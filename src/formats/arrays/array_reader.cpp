#include <zip.h>

#include <set>

#include "base/mapped_file.h"
#include "base/memory.h"
#include "base/text.h"
#include "formats/arrays/array_streams.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

ArrayReader::Read reading(const std::shared_ptr<const MappedFile>& file) {
  return [file, done = size_t{0}, released = size_t{0}](std::span<std::byte> buffer) mutable {
    constexpr size_t kKeptBytes = size_t{1} << 20;
    std::ranges::copy(file->bytes().subspan(done, buffer.size()), buffer.begin());
    done += buffer.size();
    if (buffer.empty()) file->require_intact();
    if (done - released < 2 * kKeptBytes) return;
    file->release(file->bytes().subspan(released, done - released));
    released = done / kKeptBytes * kKeptBytes;
  };
}

ArrayReader::Read reading(const std::shared_ptr<zip_t>& archive, zip_uint64_t index,
                          const std::string& place) {
  zip_file_t* opened = zip_fopen_index(archive.get(), index, 0);
  if (!opened) fail("cannot read {}: it is damaged ({})", place, zip_strerror(archive.get()));
  const std::shared_ptr<zip_file_t> file(opened, [archive](zip_file_t* closed) { zip_fclose(closed); });
  return [file](std::span<std::byte> buffer) {
    // The checksum is tested only by a read past the end.
    std::byte beyond{};
    const zip_int64_t got = buffer.empty() ? zip_fread(file.get(), &beyond, 1)
                                           : zip_fread(file.get(), buffer.data(), buffer.size());
    if (std::cmp_not_equal(got, buffer.size())) fail("it is damaged ({})", zip_file_strerror(file.get()));
  };
}

std::shared_ptr<zip_t> open_archive(const std::filesystem::path& path) {
  int code = 0;
  if (zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code)) return {archive, zip_discard};
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("cannot read {}: it is truncated or damaged ({})", path.string(), reason);
}

std::vector<ArrayReader> open_entries(const std::filesystem::path& path) {
  const std::shared_ptr<zip_t> archive = open_archive(path);
  std::vector<ArrayReader> arrays;
  std::set<std::string> names;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, 0, &entry) != 0)
      fail("cannot read {}: {}", path.string(), zip_strerror(archive.get()));
    std::string name = entry.name;
    if (name.ends_with(kNpySuffix)) name.resize(name.size() - kNpySuffix.size());
    if (!names.insert(name).second) fail("{} holds '{}' twice", path.string(), name);
    const std::string place = text("{}: entry '{}'", path.string(), entry.name);
    arrays.emplace_back(name, place, reading(archive, index, place), entry.size);
  }
  return arrays;
}

}  // namespace

ArrayReader::ArrayReader(std::string array_name, std::string place, Read read, size_t size)
    : name_(std::move(array_name)), place_(std::move(place)), read_(std::move(read)) {
  try {
    header_ = read_npy_header(read_, size);
    bytes_left_ = element_count(header_.shape) * header_.item_size;
  } catch (const Error& error) {
    fail("cannot read {}: {}", place_, error.what());
  }
}

Tensor ArrayReader::take(Sizes shape) try {
  NpyHeader header = header_;
  header.shape = std::move(shape);
  const auto buffer = std::make_shared<Buffer>(element_count(header.shape) * header.item_size);
  if (buffer->size() > 0) read_({buffer->data(), buffer->size()});
  bytes_left_ -= buffer->size();
  if (bytes_left_ == 0) read_({});
  return decode_elements(header, buffer);
} catch (const Error& error) {
  fail("cannot read {}: {}", place_, error.what());
}

Tensor ArrayReader::whole() { return take(shape()); }

Tensor ArrayReader::next_row() {
  Sizes row(shape().begin() + 1, shape().end());
  if (!header_.fortran_order) return take(std::move(row));
  if (!held_) held_ = whole();
  const int64_t count = element_count(row);
  const int64_t first = count * rows_taken_++;
  if (held_.dtype() == DType::String)
    return Tensor::of_strings(row,
                              {held_.strings().begin() + first, held_.strings().begin() + first + count});
  return Tensor::view(held_.dtype(), row, held_.bytes().data() + byte_count(held_.dtype(), first)).clone();
}

std::vector<ArrayReader> open_arrays(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  if (file->text().starts_with("PK")) return open_entries(path);
  return {ArrayReader("", path.string(), reading(file), file->bytes().size())};
}

NamedTensors read_arrays(const std::filesystem::path& path) {
  NamedTensors arrays;
  for (ArrayReader& array : open_arrays(path)) arrays.emplace_back(array.name(), array.whole());
  return arrays;
}

}  // namespace skewline
