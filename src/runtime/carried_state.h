#pragma once

#include <atomic>
#include <map>

#include "ir/graph.h"

namespace skewline {

/// Replaces the datum by a copy if somebody else has its elements too.
void make_exclusive(Datum& datum);

/// The values that each request leaves for the next. It outlives the plans that use it.
///
/// A stage passes its state on before the request has been through the later stages, where that may yet fail.
/// So each request writes a version of its own, which counts only once it is committed. Over ranks the caller
/// keeps the numbers, and each stage the values.
class CarriedState {
 public:
  explicit CarriedState(const std::vector<Port>& ports);

  /// Numbers the next request's version. The result travels with that request.
  Datum next_version();
  /// Says that the request has succeeded.
  void commit(const Datum& version);
  /// The next request builds on the last that was committed.
  void rewind() { latest_ = committed_; }

  // Only the lane of a state's stage calls these two.

  /// Gives `input` the state that the request builds on, unless the request brought one.
  void read(size_t carry, const Datum& version, Datum& input);
  /// Throws if `output` is not fit to be the next input.
  void write(size_t carry, const Datum& version, const Datum& output);

 private:
  struct History {
    Port port;
    /// Version 0 is the model's own default.
    std::map<int64_t, Datum> versions;
  };

  std::vector<History> histories_;
  int64_t numbered_ = 0;
  int64_t latest_ = 0;
  std::atomic<int64_t> committed_ = 0;
};

}  // namespace skewline
