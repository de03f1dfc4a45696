#include "distributed/mpi_library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "base/fork.h"
#include "base/text.h"
#include "distributed/launcher.h"

namespace skewline {
namespace {

void* open_file() {
  const char* chosen = std::getenv("SKEWLINE_MPI_LIBRARY");
  // Debian gives the library the second name.
  std::vector<const char*> names{"libmpi.so.12", "libmpich.so.12"};
  // What is installed on the machine that built it needs no MPI of its own.
  if (access(SKEWLINE_MPI_OF_THE_BUILD, R_OK) == 0) names.push_back(SKEWLINE_MPI_OF_THE_BUILD);
  if (chosen && *chosen) names = {chosen};
  std::vector<std::string> problems;
  for (const char* name : names) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
    problems.emplace_back(dlerror());
  }
  fail("cannot open MPI: {}. Install MPICH 4 or later, or name its library in SKEWLINE_MPI_LIBRARY",
       join(problems, {}, "; "));
}

/// Ends MPI with the process, unless that is only a forked child of the rank.
class Finalizer {
 public:
  explicit Finalizer(const MpiLibrary& mpi) : mpi_(mpi) {}
  Finalizer(const Finalizer&) = delete;
  Finalizer& operator=(const Finalizer&) = delete;

  // MPI_Finalize spins until all ranks have called it, so they first wait for each other asleep.
  ~Finalizer() {
    if (process_.is_inherited()) return;
    MPI_Request all_are_done = MPI_REQUEST_NULL;
    mpi_.ibarrier(MPI_COMM_WORLD, &all_are_done);
    mpi_.await(all_are_done);
    mpi_.finalize();
  }

 private:
  MpiLibrary mpi_;
  ProcessMark process_;
};

/// MPI_Init_thread cannot be interrupted, so it gets a thread that may be left behind.
std::shared_future<void> initialize_in_background(const MpiLibrary& mpi) {
  std::packaged_task<void()> initialize([mpi] {
    int level = 0;
    mpi.init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  });
  std::shared_future<void> done = initialize.get_future();
  std::thread(std::move(initialize)).detach();
  return done;
}

MpiLibrary start() {
  // Its ranks would each take themselves for the whole job, and all write the outputs.
  if (std::getenv("OMPI_COMM_WORLD_SIZE")) fail("this job was started by Open MPI; use MPICH's mpiexec");
  const MpiLibrary mpi = MpiLibrary::open();
  int is_initialized = 0;
  mpi.initialized(&is_initialized);
  if (is_initialized == 0) {
    static const std::shared_future<void> kInitialized = initialize_in_background(mpi);
    await_all_ranks(kInitialized);
    static const Finalizer kFinalizer(mpi);
  }
  int level = 0;
  mpi.query_thread(&level);
  if (level != MPI_THREAD_MULTIPLE) fail("MPI was initialized without MPI_THREAD_MULTIPLE, which is needed");
  return mpi;
}

}  // namespace

MpiLibrary MpiLibrary::open() {
  void* library = open_file();
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) fail("the MPI library has no {}; MPICH 4 or later is needed", name);
  };
  // Other implementations have other types for their handles.
  if (!dlsym(library, "MPIR_Dup_fn")) fail("the MPI library does not have MPICH's binary interface");
  MpiLibrary mpi{};
  find(mpi.get_library_version, "MPI_Get_library_version");
  find(mpi.initialized, "MPI_Initialized");
  find(mpi.init_thread, "MPI_Init_thread");
  find(mpi.query_thread, "MPI_Query_thread");
  find(mpi.finalize, "MPI_Finalize");
  find(mpi.comm_idup, "MPI_Comm_idup");
  find(mpi.comm_free, "MPI_Comm_free");
  find(mpi.comm_rank, "MPI_Comm_rank");
  find(mpi.comm_size, "MPI_Comm_size");
  find(mpi.ibarrier, "MPI_Ibarrier");
  find(mpi.isend, "MPI_Isend_c");
  find(mpi.improbe, "MPI_Improbe");
  find(mpi.get_count, "MPI_Get_count_c");
  find(mpi.imrecv, "MPI_Imrecv_c");
  find(mpi.test, "MPI_Test");
  return mpi;
}

const MpiLibrary& MpiLibrary::started() {
  static const MpiLibrary kLibrary = start();
  return kLibrary;
}

std::string MpiLibrary::version() const {
  std::string lines(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  get_library_version(lines.data(), &length);
  lines.resize(length);
  std::vector<std::string> words = split_list(split_list(lines, '\n').front(), ' ');
  std::erase(words, "");
  return join(words, {}, " ");
}

bool MpiLibrary::is_done(MPI_Request& request) const {
  int done = 0;
  MPI_Status status;
  test(&request, &done, &status);
  return done != 0;
}

void MpiLibrary::await(MPI_Request& request) const {
  for (const BackOff back_off; !is_done(request);) std::this_thread::sleep_for(back_off.pause());
}

std::chrono::nanoseconds BackOff::pause() const {
  using std::chrono::microseconds;
  return std::clamp<std::chrono::nanoseconds>((std::chrono::steady_clock::now() - since_) / 4,
                                              microseconds(20), microseconds(2000));
}

}  // namespace skewline
