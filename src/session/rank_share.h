#pragma once

#include "distributed/communicator.h"
#include "planner/mapping.h"
#include "planner/routes.h"

namespace skewline {

/// One rank's stage, as a model of its own.
struct RankShare {
  /// It has one stage. Its graph's ports have the names by which values travel.
  Mapping mapping;
  /// What the inputs must be checked against, where they come from another file.
  std::optional<Signature> signature{};
};

/// A model that the ranks of a job run together.
class SharedModel {
 public:
  /// Every rank calls it, and all throw if one cannot go on. From the parts that a .conn.json file lists, a
  /// rank opens only its own.
  static std::unique_ptr<SharedModel> open(Communicator& ranks, const ModelSource& source,
                                           const SessionOptions& options, const Module* adapted);
  virtual ~SharedModel() = default;

  virtual const Signature& signature() const = 0;
  /// The names under which the model's inputs and outputs travel.
  virtual Party caller() const = 0;
  virtual RankShare share_for(const NamedSizes& sizes) = 0;

  /// With a device for each rank.
  DeviceLayout layout;
  /// Ranks of one replica have the same, or else they have not planned alike.
  std::string cut_digest;
  std::string description;
};

}  // namespace skewline
