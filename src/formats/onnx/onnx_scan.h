#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <string>

#include "base/mapped_file.h"

namespace skewline {

/// Where a tensor's raw data lies in the bytes that were scanned.
struct RawExtent {
  size_t offset;
  size_t size;
};

struct EncodedModel {
  std::span<const std::byte> bytes;
  /// Null if they are in memory.
  const MappedFile* file;
};

/// A copy of an encoded ModelProto, small enough to parse, that never touched the weights. The `raw_data` of
/// each initializer and of each node's tensor attribute holds a RawExtent instead.
std::string strip_raw_data(EncodedModel model);

/// The files that its tensors say their data is in.
std::set<std::string> external_locations(EncodedModel model);

/// The tag and length that precede `size` bytes of field `number`.
std::string field_header(int number, size_t size);

}  // namespace skewline
