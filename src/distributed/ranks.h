#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "distributed/parcel.h"
#include "skewline/error.h"

namespace skewline {

/// Thrown to one who waits for a parcel that can no longer come.
class RankHasLeft : public Error {
 public:
  using Error::Error;
};

/// This process among those of an MPI job. An IO lane of its own moves the parcels, beside whatever the other
/// threads compute. Any thread may send and receive.
class Ranks {
 public:
  /// Every rank of the job makes one.
  Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  /// Leaves, and waits until all others have.
  ~Ranks();

  /// The MPI library that would be used. Throws if there is none.
  static std::string library_version();

  int rank() const;
  int size() const;

  /// Never waits, so the caller bounds what is under way. Channels count from 0.
  void send(int to, int channel, Parcel parcel);
  /// Sleeps until the next parcel of that sender and channel is here.
  Parcel receive(int from, int channel);

  /// Every rank calls it, and gets what each gave.
  std::vector<std::string> share(const std::string& own);
  /// Every rank calls it. If `work` throws on any of them, all throw the first of those failures.
  void agree(FunctionRef<void()> work);

  /// From now on, nothing is sent or received here, and those who wait for this rank stop.
  void leave();

 private:
  class Lane;
  std::vector<Parcel> exchange(const Parcel& own);

  std::unique_ptr<Lane> lane_;
};

}  // namespace skewline
