#pragma once

#include <string>
#include <vector>

#include "distributed/ranks.h"

namespace skewline {

/// One party in a pipeline that is spread over ranks: a stage, or the caller, who gives the model's inputs
/// and takes its outputs. Each value goes straight from the last party that gives its name to each that takes
/// it.
class Relay {
 public:
  struct Party {
    int rank;
    std::vector<std::string> takes;
    std::vector<std::string> gives;
  };

  /// The caller is party 0, and the stages follow in order. Throws if a name is taken that nobody gives.
  Relay(Ranks& ranks, const std::vector<Party>& parties, size_t self);

  /// Passes on a request's values, in the order of `gives`, or its failure.
  void send(const Parcel& parcel) const;

  /// The next request's values in the order of `takes`, or its failure. The caller passes what it gave, since
  /// it may take some of that back.
  Parcel receive(const std::vector<Datum>& given = {}) const;

 private:
  struct Link {
    int rank;
    int channel;
    /// Among this party's values.
    std::vector<size_t> places;
  };

  Ranks& ranks_;
  std::vector<Link> sources_;
  std::vector<Link> targets_;
  /// From places among the given to places among the taken.
  std::vector<std::pair<size_t, size_t>> kept_;
  size_t taken_count_;
};

}  // namespace skewline
