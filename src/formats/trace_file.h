#pragma once

#include <filesystem>

#include "base/trace.h"

namespace skewline {

/// In Chrome's trace format, which Perfetto opens, with a thread for each lane.
void write_trace(const Trace& trace, const std::filesystem::path& path);

}  // namespace skewline
