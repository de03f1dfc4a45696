#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "skewline/session.h"

// As with `optimize`, a file is written whole or not at all and may be the model's own, and a result in
// memory must be less than 2 GiB.
namespace skewline {

struct OutlineOptions {
  /// What a function must be worth in all its calls. A heavy node is worth 1000, and any other 0.1.
  double threshold = 1;
  /// "value"; or "traffic", which charges for the tensors that cross a call.
  std::string cost = "value";
};

/// The functions of the model that was written.
struct FunctionReport {
  struct Entry {
    std::string name;
    int64_t nodes = 0;
    int64_t calls = 0;
  };

  std::vector<Entry> functions;
  /// With those in subgraphs, and without those in functions.
  int64_t graph_nodes = 0;
};

/// Turns repeated layers into local functions.
FunctionReport outline(ModelSource model, const std::filesystem::path& output,
                       const OutlineOptions& options = {});
ModelBytes outline(ModelSource model, const OutlineOptions& options = {});

/// Replaces every call of a local function by its body.
FunctionReport inline_calls(ModelSource model, const std::filesystem::path& output);
ModelBytes inline_calls(ModelSource model);

}  // namespace skewline
