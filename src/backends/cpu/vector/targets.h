#pragma once

#include <optional>
#include <string>
#include <vector>

namespace skewline::cpu {

/// The vector targets that were built and that this processor runs, best first: "AVX2", "SSE2".
std::vector<std::string> vector_targets();

/// For tests. Programs that are loaded from now on use this target, or with an empty name the best one. Those
/// loaded before must not run again.
void force_vector_target(const std::string& name);

/// Whether large weights are packed for the paired product. By default they are where that is faster.
bool pairs_terms();

/// For tests and benchmarks: whether weights that are packed from now on may be paired. With nothing, the
/// processor decides.
void force_pairing(std::optional<bool> pairs);

}  // namespace skewline::cpu
