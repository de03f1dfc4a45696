#pragma once

#include <filesystem>
#include <optional>

#include "partition/split_report.h"
#include "skewline/session.h"

namespace skewline {

/// What `skewline split` does. Without a folder it writes nothing. No file is replaced until all are
/// complete.
SplitReport split(ModelSource source, const std::optional<std::filesystem::path>& folder,
                  const SplitOptions& options);

}  // namespace skewline
