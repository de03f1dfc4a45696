#pragma once

#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <chrono>
#include <string>

namespace skewline {

/// The calls that we make, in a library with MPICH's binary interface. It is opened on first use, so nothing
/// else needs it. An error in any of them ends the job.
struct MpiLibrary {
  /// The variable SKEWLINE_MPI_LIBRARY names another than the loader finds. Throws if there is none.
  static MpiLibrary open();
  /// Opens it once, and initializes it unless the program has.
  static const MpiLibrary& started();

  std::string version() const;
  bool is_done(MPI_Request& request) const;
  /// Sleeps between polls, where MPI_Wait would spin.
  void await(MPI_Request& request) const;

  decltype(&MPI_Get_library_version) get_library_version;
  decltype(&MPI_Initialized) initialized;
  decltype(&MPI_Init_thread) init_thread;
  decltype(&MPI_Query_thread) query_thread;
  decltype(&MPI_Finalize) finalize;
  decltype(&MPI_Comm_idup) comm_idup;
  decltype(&MPI_Comm_free) comm_free;
  decltype(&MPI_Comm_rank) comm_rank;
  decltype(&MPI_Comm_size) comm_size;
  decltype(&MPI_Ibarrier) ibarrier;
  decltype(&MPI_Isend_c) isend;
  decltype(&MPI_Improbe) improbe;
  decltype(&MPI_Get_count_c) get_count;
  decltype(&MPI_Imrecv_c) imrecv;
  decltype(&MPI_Test) test;
};

/// How long to sleep before the next poll: a small part of the time since something last happened.
class BackOff {
 public:
  void reset() { since_ = std::chrono::steady_clock::now(); }
  std::chrono::nanoseconds pause() const;

 private:
  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
};

}  // namespace skewline
