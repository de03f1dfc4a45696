#pragma once

#include <functional>

#include "backends/backend.h"

namespace skewline::ort {

/// The library maps the files of a part's weights itself, so it would see a write to one. The program that
/// this returns stalls such a write while it runs, and is then compiled again from our copy of the file.
std::unique_ptr<Program> compile_surviving_overwrites(
    Module part, std::function<std::unique_ptr<Program>(Module)> compile);

}  // namespace skewline::ort
