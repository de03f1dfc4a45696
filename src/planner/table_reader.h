#pragma once

#include "backends/backend.h"

// Gather for a table that stays on disk: it gives back the pages around the rows as it goes.
namespace skewline {

/// Whether the node picks rows that a request names from a constant in a file.
bool reads_a_table(const Node& node);

/// The program takes the indices. The node must outlive it.
std::unique_ptr<Program> compile_table_reader(const Node& node);

}  // namespace skewline
