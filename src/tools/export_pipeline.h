#pragma once

#include "ir/module.h"
#include "skewline/session.h"

namespace skewline {

/// The flags of `skewline pipeline`.
struct PipelineOptions {
  int stages = 0;
  bool overlaps_io = false;
  /// Inputs and outputs that are not overlapped all the same.
  std::vector<std::string> just_in_time{};
  /// From outputs to inputs.
  std::map<std::string, std::string> carry{};
  std::map<std::string, int64_t> hints{};
};

/// The model as a software pipeline over a stack of requests, in standard ONNX.
Module pipelined(ModelSource source, const PipelineOptions& options);

}  // namespace skewline
