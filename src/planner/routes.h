#pragma once

#include <string>
#include <vector>

namespace skewline {

/// One message of each request, to or from another rank.
struct Route {
  int rank;
  int channel = 0;
  std::vector<size_t> slots{};
};

/// One party in a pipeline that is spread over ranks: a stage, or the caller, who gives the model's inputs
/// and takes its outputs.
struct Party {
  /// The version of the carried states travels under this name, which no value of a model has.
  static constexpr const char* kVersion = "";
  /// Routes between parties use the channels below this.
  static constexpr int kChannels = 3;

  int rank;
  std::vector<std::string> takes;
  std::vector<std::string> gives;
};

/// The routes of one party. Their slots are places in its `takes` and its `gives`.
struct PartyRoutes {
  std::vector<Route> sources;
  std::vector<Route> targets;
  /// The caller takes some of what it gave. These lead from places among the given to places among the taken.
  std::vector<std::pair<size_t, size_t>> kept;
};

/// Sends each value straight from the last party that gives its name to each that takes it. The caller is
/// party 0, and the stages follow in order. Throws if a name is taken that nobody gives.
PartyRoutes routes_of(const std::vector<Party>& parties, size_t self);

}  // namespace skewline
