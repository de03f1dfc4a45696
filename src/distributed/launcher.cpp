#include "distributed/launcher.h"

#include <sys/socket.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/text.h"

namespace skewline {
namespace {

std::optional<int64_t> variable(const char* name) {
  const char* value = std::getenv(name);
  return value && *value ? std::optional(parse_integer(value, name)) : std::nullopt;
}

/// Counts the children of a process that have not ended, or gives nothing if the process cannot be seen.
std::optional<int64_t> living_children(pid_t parent) {
  std::error_code problem;
  if (!std::filesystem::exists(text("/proc/{}/stat", parent), problem)) return std::nullopt;
  int64_t count = 0;
  for (const auto& process : std::filesystem::directory_iterator("/proc", problem)) {
    // The line is "pid (name) state parent ...", and the name may hold any character.
    std::string line;
    if (std::isdigit(process.path().filename().c_str()[0]) == 0 ||
        !std::getline(std::ifstream(process.path() / "stat"), line))
      continue;
    char state = 0;
    pid_t its_parent = 0;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> its_parent;
    count += its_parent == parent && state != 'Z' ? 1 : 0;
  }
  return count;
}

/// MPICH's launcher starts the ranks of a machine as its children, and gives each a socket to talk to it.
bool has_lost_a_local_rank() {
  const std::optional<int64_t> socket = variable("PMI_FD");
  const std::optional<int64_t> started = variable("MPI_LOCALNRANKS");
  ucred launcher{};
  socklen_t size = sizeof launcher;
  if (!socket || !started ||
      getsockopt(static_cast<int>(*socket), SOL_SOCKET, SO_PEERCRED, &launcher, &size) != 0)
    return false;
  return living_children(launcher.pid).value_or(*started) < *started;
}

}  // namespace

void await_all_ranks(const std::shared_future<void>& started) {
  constexpr int64_t kDefaultSeconds = 600;
  // The launcher may still be starting ranks, so one counts as lost only when it has been missing for a
  // while.
  constexpr int kSecondsMissing = 3;
  const int64_t limit = variable("SKEWLINE_MPI_TIMEOUT").value_or(kDefaultSeconds);
  int missing = 0;
  for (int64_t waited = 1; started.wait_for(std::chrono::seconds(1)) != std::future_status::ready; ++waited) {
    missing = has_lost_a_local_rank() ? missing + 1 : 0;
    if (missing >= kSecondsMissing) fail("another rank on this machine ended before it joined the job");
    if (waited >= limit)
      fail("not all ranks have joined the job after {} s; SKEWLINE_MPI_TIMEOUT gives them longer", limit);
  }
  started.get();
}

}  // namespace skewline
