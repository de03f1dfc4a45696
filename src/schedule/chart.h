#pragma once

#include <string>
#include <vector>

namespace skewline {

struct ChartRow {
  std::string name;
  int skew;
};

/// Draws operations against time. Each cell is the request that an operation works on.
std::string chart(const std::vector<ChartRow>& rows, int unroll_factor);

/// Draws a load, some stages and a store.
std::string chart_of_stream(int stages, bool overlaps_io);

}  // namespace skewline
