#pragma once

#include <exception>
#include <vector>

#include "skewline/error.h"
#include "skewline/tensor.h"

namespace skewline {

/// What one rank sends another: values, or the reason why there are none.
struct Message {
  std::vector<Datum> values{};
  std::exception_ptr failure{};
};

/// This is thrown to one who waits for a message that can no longer come.
class RankHasLeft : public Error {
 public:
  using Error::Error;
};

/// Carries messages between the ranks that run one plan. Any thread may call it, and the messages of one
/// sender on one channel keep their order.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Never waits, so the plan's buffers bound what is under way. Channels count from 0.
  virtual void send(int to, int channel, Message message) = 0;
  /// Sleeps until the next message of that sender and channel is here.
  virtual Message receive(int from, int channel) = 0;
};

}  // namespace skewline
