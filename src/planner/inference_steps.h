#pragma once

#include "planner/execution_plan.h"

// The steps of inference, in one process and on ranks.
namespace skewline {

/// Loads a request, takes it through the stages, and stores its results.
ExecutionPlan schedule_stages(Mapping mapping);

/// The same for one rank's stage, whose requests are received and whose results are sent.
ExecutionPlan schedule_share(Mapping mapping, const PartyRoutes& routes);

/// What the caller of a pipeline on ranks needs to know of it.
struct RemotePipeline {
  size_t inputs;
  size_t outputs;
  int stages;
  bool carries_state;
  /// The ranks may stream weights, and then need more requests at hand to share each load.
  bool may_stream;
  /// The caller's, for each replica.
  std::vector<PartyRoutes> routes{};

  /// So many requests keep one replica busy.
  size_t requests_in_flight() const;
};

/// Sends a request to a replica, and receives its results as many requests later as the stages need.
ExecutionPlan schedule_caller(const RemotePipeline& pipeline);

}  // namespace skewline
