#pragma once

#include <filesystem>

#include "ir/module.h"

namespace skewline {

/// The parts that a .conn.json file lists, as one model in which each part is a stage. It is not checked yet.
Module join_parts(const std::filesystem::path& path);

}  // namespace skewline
