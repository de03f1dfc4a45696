#pragma once

#include "planner/mapping.h"

// What a plan needs of memory, and how it can get by with less.
namespace skewline {

/// Whether the node picks rows that a request names from a constant in a file.
bool reads_a_table(const Node& node);

/// The constants that a node reads, those inside its subgraphs included.
std::vector<Value*> weights_of(const Node& node);

/// The most that is alive at once while these run, in order.
double peak_activation_bytes(const std::vector<Part>& parts, const CostModel& costs);

/// What a stage takes with all its weights loaded.
double resident_bytes(const Mapping& mapping, size_t stage, size_t replicas);
/// The same for all stages.
double resident_bytes(const Mapping& mapping, size_t replicas);

/// Tells whether some value has a size that the sizes of the inputs do not decide.
bool has_unknown_sizes(const Mapping& mapping);

/// If the mapping needs more than `budget`, and that is not 0, this cuts its parts smaller and chooses those
/// whose weights are streamed. Throws an OptionError with the least that would do.
void fit_into_memory(Mapping& mapping, int64_t budget);

}  // namespace skewline
