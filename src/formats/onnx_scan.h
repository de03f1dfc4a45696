#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace skewline {

/// Where a tensor's raw data lies in the bytes that were scanned.
struct RawExtent {
  size_t offset;
  size_t size;
};

/// A copy of an encoded ModelProto, small enough to parse, that never touched the weights. The `raw_data` of
/// each initializer and of each node's tensor attribute holds a RawExtent instead.
std::string strip_raw_data(std::span<const std::byte> model);

/// The tag and length that precede `size` bytes of field `number`.
std::string field_header(int number, size_t size);

}  // namespace skewline
