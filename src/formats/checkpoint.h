#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/model_sources.h"
#include "skewline/tensor.h"

namespace skewline {

/// All that training needs to go on. Random numbers follow from the seed and the step, and have no state.
struct Checkpoint {
  /// A weight or a running statistic. All its tensors are float32, of one shape, and have elements of their
  /// own.
  struct Entry {
    std::string name;
    Tensor value;
    std::vector<Tensor> moments{};
  };

  int64_t steps = 0;
  std::string optimizer{};
  /// The named sizes that the stages were planned for.
  std::map<std::string, int64_t> sizes{};
  std::vector<Entry> entries{};
  /// The step whose weights did best in validation, or 0, and those weights without their moments.
  int64_t best_step = 0;
  std::vector<Entry> best{};
};

/// A .npz archive, whatever its name. It is written whole or not at all.
void write_checkpoint(const Checkpoint& checkpoint, const std::filesystem::path& path,
                      const SourceFiles& model);
Checkpoint read_checkpoint(const std::filesystem::path& path);

}  // namespace skewline
