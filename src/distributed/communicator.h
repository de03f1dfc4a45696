#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "runtime/transport.h"

namespace skewline {

/// This process among those of an MPI job. A progress thread moves the messages, beside whatever the other
/// threads compute.
class Communicator final : public Transport {
 public:
  /// Every rank of the job makes one.
  Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// Leaves, and waits until all others have.
  ~Communicator() override;

  /// The MPI library that would be used. Throws if there is none.
  static std::string library_version();

  int rank() const;
  int size() const;

  void send(int to, int channel, Message message) override;
  Message receive(int from, int channel) override;

  /// Every rank calls it, and gets what each gave.
  std::vector<std::string> share(const std::string& own);
  /// Every rank calls it. If `work` throws on any of them, all throw the first of those failures.
  void agree(FunctionRef<void()> work);

  /// From now on, nothing is sent or received here, and those who wait for this rank stop.
  void leave();

 private:
  class Progress;
  std::vector<Message> exchange(const Message& own);

  std::unique_ptr<Progress> progress_;
};

}  // namespace skewline
