#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "skewline/session.h"

namespace skewline {

/// The flags of `skewline split`. What is empty or 0 is not given.
struct SplitOptions {
  /// Cuts into this many stages, with the slowest as fast as it can be.
  int stages = 0;
  /// The most that a part may hold, such as "200MiB".
  std::string max_weights{};
  /// Ends a part at each of these tensors.
  std::vector<std::string> cuts{};
  /// Places nodes by the rules of a Samsung ONE .part file.
  std::string part_file{};
  /// These two override the part file. The first is a list with commas.
  std::string backends{};
  std::string default_backend{};
  /// Places nodes by what a device accepts.
  std::string device_profile{};
  /// Gives parts that do not pay for their crossings to the default backend.
  bool merges_islands = false;
  /// Balances by the times that `bench --save-costs` measured.
  std::string costs{};
  /// Typical values of named sizes.
  std::map<std::string, int64_t> hints{};
  /// A typical request. It gives every hint, and the sizes that follow from values. It fixes no shape.
  Feed sample{};
  /// Keeps stages from being timed, so that every run gives the same cuts.
  bool only_estimates = false;
};

struct SplitReport {
  struct Part {
    std::string file;
    std::string backend;
    int64_t nodes = 0;
    double weight_bytes = 0;
    double flops = 0;
    double input_bytes = 0;
    double output_bytes = 0;
    std::vector<std::string> inputs{};
    std::vector<std::string> outputs{};
    /// The names of those among `flops`, `input_bytes` and `output_bytes` that hold only what is known.
    std::vector<std::string> unknown{};
  };
  /// A node that was singled out.
  struct Moved {
    std::string node;
    std::string op;
    std::string backend;
    std::string reason;
  };
  /// A part that nodes were singled out for, and that so interrupts the rest.
  struct Cut {
    /// Counted from 1.
    int64_t part = 0;
    /// What it takes from other parts and gives to them.
    double crossing_bytes = 0;
    /// Those of its nodes for which no rewrite was found.
    std::vector<Moved> causes{};
  };

  /// What the command prints, without and with --json.
  std::string to_string() const;
  std::string to_json() const;

  /// In an order that can be run.
  std::vector<Part> parts;
  std::vector<Moved> moved;
  /// The largest first.
  std::vector<Cut> cuts;
  /// How many nodes of each type were rewritten into operators that the device accepts.
  std::map<std::string, int64_t> rewritten;
  std::vector<std::string> warnings;
  /// What the figures were estimated for.
  std::map<std::string, int64_t> sizes;
  /// Where sizes are lost, and what helps. Empty if they are not.
  std::string lost_sizes;
  /// Each stage's time on one thread, if the stages were timed.
  std::vector<double> stage_seconds;
};

/// Cuts an ONNX model into parts that stand alone, and writes them with STEM.conn.json, which a Session opens
/// as a model. Without a folder it writes nothing. No file is replaced until all are complete.
SplitReport split(ModelSource model, const std::optional<std::filesystem::path>& folder,
                  const SplitOptions& options);

}  // namespace skewline
