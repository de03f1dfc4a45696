#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "skewline/rule.h"
#include "skewline/session.h"

namespace skewline {

struct OptimizeOptions {
  /// Fixes these inputs' shapes, and with them every size of the same name.
  std::map<std::string, Sizes> input_shapes{};
  /// Converts the model to this opset first. 0 keeps its own.
  int opset = 0;
  /// Rules to leave out, by name.
  std::vector<std::string> skip{};
  /// Allows rules that can change where NaN, infinity or a signed zero appears.
  bool fast_math = false;
  /// Compares the result with the original, as `verify` does, and throws if they differ.
  bool check = false;
  /// Tried before the built-in rules.
  std::vector<CustomRule> rules{};
  /// For `check`, as in `verify`.
  std::optional<double> tolerance{};
};

struct OptimizeReport {
  struct Figures {
    /// By type, in subgraphs and functions too. Constants are not nodes.
    std::map<std::string, int64_t> operators;
    int64_t weight_bytes = 0;
  };

  Figures before;
  Figures after;
  /// How often each rule fired.
  std::map<std::string, int64_t> rules;
};

/// Simplifies a model into standard ONNX. The file is written whole or not at all, and may be the model's
/// own.
OptimizeReport optimize(ModelSource model, const std::filesystem::path& output,
                        const OptimizeOptions& options = {});

/// The same, for a result of less than 2 GiB.
ModelBytes optimize(ModelSource model, const OptimizeOptions& options = {});

struct Difference {
  /// The first tensor that differs, among those of one name in both models.
  std::string tensor;
  /// A sentence that says how, and on which inputs.
  std::string description;
};

/// Runs both models in unoptimized ONNX Runtime, on `feed` or else on seeded inputs of several sizes and
/// ranges. Returns nothing if they agree. A float may differ by `tolerance` times its own size or that of its
/// typical neighbours; the default is 1e-4 in float32. Throws if the first model runs on none of the inputs,
/// or if they give one of its outputs no finite element. `b` may also be the exported pipeline of `a`, or a
/// folder of its parts.
std::optional<Difference> verify(ModelSource a, ModelSource b, const std::optional<Feed>& feed = std::nullopt,
                                 std::optional<double> tolerance = std::nullopt);

}  // namespace skewline
