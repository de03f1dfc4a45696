#pragma once

#include <string>
#include <vector>

namespace skewline::cpu {

/// The vector targets that were built and that this processor runs, best first: "AVX2", "SSE2".
std::vector<std::string> vector_targets();

/// For tests. Programs that are loaded from now on use this target, or with an empty name the best one. Those
/// loaded before must not run again.
void force_vector_target(const std::string& name);

}  // namespace skewline::cpu
