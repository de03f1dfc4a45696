#include "planner/routes.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"

namespace skewline {
namespace {

/// By giver and taker: the places of each value among those of either.
using Edges = std::map<std::pair<size_t, size_t>, std::vector<std::pair<size_t, size_t>>>;

Edges find_edges(const std::vector<Party>& parties) {
  Edges edges;
  std::map<std::string, std::pair<size_t, size_t>> givers;
  // The caller takes last.
  for (size_t turn = 0; turn <= parties.size(); ++turn) {
    const size_t party = turn % parties.size();
    for (size_t place = 0; turn > 0 && place < parties[party].takes.size(); ++place) {
      const auto found = givers.find(parties[party].takes[place]);
      if (found == givers.end())
        fail<ModelError>("'{}' is no input of the model, and comes from no earlier part",
                         parties[party].takes[place]);
      edges[{found->second.first, party}].emplace_back(found->second.second, place);
    }
    for (size_t place = 0; place < parties[party].gives.size(); ++place)
      givers[parties[party].gives[place]] = {party, place};
  }
  // Every stage must hear of each request, and the caller of each failure.
  std::set<size_t> senders;
  std::set<size_t> receivers;
  for (const auto& [ends, places] : edges) {
    senders.insert(ends.first);
    receivers.insert(ends.second);
  }
  for (size_t stage = 1; stage < parties.size(); ++stage) {
    if (!receivers.contains(stage)) edges[{0, stage}];
    if (!senders.contains(stage)) edges[{stage, 0}];
  }
  return edges;
}

}  // namespace

PartyRoutes routes_of(const std::vector<Party>& parties, size_t self) {
  PartyRoutes routes;
  for (const auto& [ends, places] : find_edges(parties)) {
    const auto [giver, taker] = ends;
    if (giver != self && taker != self) continue;
    if (giver == taker) {
      routes.kept = places;
      continue;
    }
    // The caller shares a rank with a stage.
    const int channel = giver == 0 ? 0 : taker == 0 ? 1 : 2;
    Route& route = giver == self ? routes.targets.emplace_back(parties[taker].rank, channel)
                                 : routes.sources.emplace_back(parties[giver].rank, channel);
    for (const auto& [given, taken] : places) route.slots.push_back(giver == self ? given : taken);
  }
  return routes;
}

}  // namespace skewline
