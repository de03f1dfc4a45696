#pragma once

#include "base/trace.h"
#include "compiler/signature.h"
#include "device/device.h"
#include "skewline/session.h"

namespace skewline {

/// What the command line needs of a session, beyond its public side.
class SessionInternals {
 public:
  static const Signature& signature(const Session& session);

  /// Runs a request, and times each kernel. No other request may be in flight.
  static std::vector<KernelTime> profile(Session& session, const Feed& feed);

  /// Over the ranks of an MPI job.
  static bool is_spread(const Session& session);
  /// It is empty if a new session of the same model and options would give the same answers.
  static std::string why_not_copyable(const Session& session);
  static Trace& trace(Session& session);
  /// How many requests keep every stage busy.
  static size_t stream_depth(const Session& session);
};

}  // namespace skewline
