#pragma once

#include <filesystem>

#include "skewline/session.h"

namespace skewline {

/// Writes a file that opens like any model, and starts at once: beside the model, it holds the fused kernels
/// and their packed weights, which sessions map and share. Another processor or release compiles the model
/// again.
///
/// Of the options, `backend`, `carry` and `hints` shape the file. A typical request as `sample` also packs
/// the weights whose layout depends on the inputs' shapes. The file is written whole or not at all.
void compile_model(ModelSource model, const std::filesystem::path& output, const SessionOptions& options = {},
                   const Feed& sample = {});

}  // namespace skewline
