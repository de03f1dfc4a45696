#pragma once

#include <future>

namespace skewline {

/// Waits until MPI has started, which it does only once all ranks have asked for that. MPI itself would wait
/// for ever for a rank that has ended before, so this throws if the launcher has lost a rank on this machine,
/// or after SKEWLINE_MPI_TIMEOUT seconds, by default 600.
void await_all_ranks(const std::shared_future<void>& started);

}  // namespace skewline
