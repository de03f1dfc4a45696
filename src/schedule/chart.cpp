#include "schedule/chart.h"

#include "base/fail.h"
#include "base/table.h"
#include "schedule/unroll_model.h"

namespace skewline {

std::string chart(const std::vector<ChartRow>& rows, int unroll_factor) {
  constexpr int kTrips = 2;
  std::vector<std::string> headings{""};
  headings.insert(headings.end(), unroll_factor, "fill>");
  headings.insert(headings.end(), kTrips, "loop>");
  headings.insert(headings.end(), unroll_factor, "drain>");
  Table table(headings);
  for (const auto& [name, skew] : rows) {
    std::vector<std::string> cells(headings.size());
    cells[0] = name;
    for (int request = 0; request < unroll_factor + kTrips; ++request)
      cells[1 + unroll_factor - skew + request] = text("{}", request);
    table.add(std::move(cells));
  }
  return table.to_string();
}

std::string chart_of_stream(int stages, bool overlaps_io) {
  using enum OpClass;
  const Pipelining model(stages, overlaps_io, overlaps_io);
  std::vector<ChartRow> rows{{"load", model.iterations_before({overlaps_io ? IoBefore : InlineIoBefore})}};
  for (int stage = 0; stage < stages; ++stage)
    rows.push_back({text("stage {}", stage), model.iterations_before({Compute, stage})});
  rows.push_back({"store", model.iterations_before({overlaps_io ? IoAfter : InlineIoAfter, stages - 1})});
  return chart(rows, model.unroll_factor());
}

}  // namespace skewline
