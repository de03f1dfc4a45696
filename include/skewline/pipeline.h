#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "skewline/session.h"

namespace skewline {

/// The flags of `skewline pipeline`.
struct PipelineOptions {
  int stages = 0;
  /// Loads a trip ahead, and stores a trip behind.
  bool overlaps_io = false;
  /// Inputs and outputs that are not overlapped all the same.
  std::vector<std::string> just_in_time{};
  /// From outputs to the inputs that take them in the next request.
  std::map<std::string, std::string> carry{};
  /// Typical values of named sizes.
  std::map<std::string, int64_t> hints{};
  /// One typical request. It gives every hint, and the sizes that follow from values. It fixes no shape.
  Feed sample{};
  /// Keeps stages from being timed, so that every run gives the same cuts.
  bool only_estimates = false;
};

/// Writes the model as a software pipeline over a stack of requests, in standard ONNX. The file is written
/// whole or not at all, and may be the model's own.
void pipeline(ModelSource model, const std::filesystem::path& output, const PipelineOptions& options);

/// The same, for a result of less than 2 GiB.
ModelBytes pipeline(ModelSource model, const PipelineOptions& options);

}  // namespace skewline
