#pragma once

#include <string>
#include <vector>

#include "formats/connections.h"
#include "partition/splitter.h"

namespace skewline {

/// What a split came to, for people and for scripts.
struct SplitReport {
  struct Part {
    std::string backend;
    int64_t nodes = 0;
    double weight_bytes = 0;
    double flops = 0;
    double input_bytes = 0;
    double output_bytes = 0;
  };
  /// A node that was singled out.
  struct Moved {
    std::string node;
    std::string op;
    std::string backend;
    std::string reason;
  };

  /// `source` is the model's file name and interface. Parts are named after it as ONE names them. There is
  /// always one at least.
  SplitReport(const Connections::Model& source, const Partition& partition, const Assignment& assignment);

  std::string to_string() const;
  std::string to_json() const;

  Connections connections;
  std::vector<Part> parts;
  std::vector<Moved> moved;
  /// How many nodes of each type were rewritten into operators that the device accepts.
  std::map<std::string, int64_t> rewritten;
  std::vector<std::string> warnings;
  /// What the figures were estimated for.
  std::map<std::string, int64_t> sizes;
};

}  // namespace skewline
