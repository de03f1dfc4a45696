#pragma once

#include "ir/graph.h"

namespace skewline {

/// The datum itself if nobody else has its elements, and otherwise a copy.
Datum made_exclusive(const Datum& datum);

/// A value that each request leaves for the next. Only the lane of its stage touches it.
class CarriedState {
 public:
  /// `input` and `output` are its places among a request's values.
  CarriedState(Port port, size_t input, size_t output);

  /// Unless the request brings a state of its own.
  void lend_to(std::vector<Datum>& values) const;
  /// Throws if the output is not fit to be the next input.
  void check(const std::vector<Datum>& values) const;
  void take_from(const std::vector<Datum>& values) { state_ = made_exclusive(values[output_]); }

 private:
  Port port_;
  size_t input_;
  size_t output_;
  Datum state_;
};

}  // namespace skewline
