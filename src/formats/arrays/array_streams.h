#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "base/atomic_file.h"
#include "base/descriptor.h"
#include "formats/arrays/npy.h"

// Arrays that are read and written a row at a time, so that memory does not grow with their first axis.
namespace skewline {

class ArrayReader {
 public:
  /// Fills the buffer, or throws. After the last byte it is called once with an empty one.
  using Read = std::function<void(std::span<std::byte>)>;

  /// `size` is that of the whole .npy data, and `place` says in messages where that is.
  ArrayReader(std::string array_name, std::string place, Read read, size_t size);

  const std::string& name() const { return name_; }
  const Sizes& shape() const { return header_.shape; }
  /// Either this once, or `next_row` for each.
  Tensor whole();
  /// An array in Fortran's order has its rows spread out, and is read whole for the first.
  Tensor next_row();

 private:
  Tensor take(Sizes shape);

  std::string name_;
  std::string place_;
  Read read_;
  NpyHeader header_;
  size_t bytes_left_ = 0;
  int64_t rows_taken_ = 0;
  Tensor held_;
};

/// A .npz file's arrays, or a .npy file as one array with an empty name. The content decides which it is.
std::vector<ArrayReader> open_arrays(const std::filesystem::path& path);

/// Writes a .npy file if the name ends so, and otherwise a .npz file. Until `commit`, the arrays wait beside
/// it in one file without a name, and whatever is at `path` stays.
class ArrayWriter {
 public:
  ArrayWriter(std::filesystem::path path, const std::vector<std::string>& names);

  void write_whole(size_t array, const Tensor& tensor);
  /// All `count` rows must be of one shape. Strings are kept in memory, since the longest decides how all are
  /// stored.
  void append_row(size_t array, const Tensor& row, int64_t count);
  void commit();

 private:
  struct Array {
    std::string name;
    /// Where it lies in the spool. All its room is set aside when its first row comes.
    size_t start = 0;
    size_t size = 0;
    size_t written = 0;
    Sizes shape{};
    std::vector<std::string> strings{};
  };

  bool is_npy() const;
  void begin(Array& array, const std::string& header, size_t element_bytes);
  void spool(Array& array, std::span<const std::byte> bytes) const;
  void read_back(size_t offset, std::span<std::byte> buffer) const;

  std::filesystem::path path_;
  std::vector<Array> arrays_;
  Descriptor spool_;
  size_t spool_size_ = 0;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

NamedTensors read_arrays(const std::filesystem::path& path);

/// A .npz archive of arrays that are in memory.
void write_archive(const NamedTensors& arrays, const std::filesystem::path& path, Access access);

}  // namespace skewline
