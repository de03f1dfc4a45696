#pragma once

#include "backends/backend.h"
#include "backends/runner/sealed_part.h"
#include "skewline/session.h"

namespace skewline {

/// The backend of sealed parts, which is enough to plan with. Running them takes `open_runners`.
const Backend& runner_backend();

/// The same backend, with each sealed part of the graph opened once for each replica. All plans of a session
/// share it, since a vendor's compiler may take minutes.
std::shared_ptr<const Backend> open_runners(const Graph& graph, const RunnerFactories& factories,
                                            size_t replicas);

}  // namespace skewline
