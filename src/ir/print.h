#pragma once

#include <string>

#include "ir/graph.h"

namespace skewline {

enum class PrintStyle : uint8_t {
  /// Names, types, placement and ordering constraints.
  Full,
  /// Values numbered and attributes sorted, so that graphs of the same structure print alike.
  Structure,
};

/// A node per line. Small constants stand where they are read.
std::string print(const Graph& graph, PrintStyle style = PrintStyle::Full);

}  // namespace skewline
