#pragma once

#include "backends/backend.h"

// Gather for a table that stays on disk: it gives back the pages around the rows as it goes.
namespace skewline {

/// The program takes the indices. The node must outlive it.
std::unique_ptr<Program> compile_table_reader(const Node& node);

}  // namespace skewline
