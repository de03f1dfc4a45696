#pragma once

#include <string>

#include "runtime/transport.h"

namespace skewline {

/// The bytes are for the same release on a machine of the same byte order. A failure keeps its text, and its
/// type if that is one of ours.
std::string encode_message(const Message& message);
Message decode_message(std::string_view bytes);

}  // namespace skewline
