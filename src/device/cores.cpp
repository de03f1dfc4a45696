#include "device/cores.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "base/fail.h"

namespace skewline {

std::vector<int> allowed_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) fail("cannot list cores: {}", last_system_error());
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

void pin_this_thread(std::span<const int> cores) {
  if (cores.empty()) return;
  cpu_set_t chosen;
  CPU_ZERO(&chosen);
  for (const int core : cores) CPU_SET(core, &chosen);
  sched_setaffinity(0, sizeof chosen, &chosen);
}

void let_brief_threads_go_first() {
  // Before 2.41, glibc has neither this structure nor its call.
  struct Attributes {
    uint32_t size = sizeof(Attributes);
    uint32_t policy = SCHED_BATCH;
    uint64_t flags = 0;
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    /// From Linux 6.12 on, a thread with a shorter slice preempts this one.
    uint64_t slice_nanoseconds = 20'000'000;
    uint64_t deadline = 0;
    uint64_t period = 0;
  };
  // A policy that the user chose stays.
  if (sched_getscheduler(0) != SCHED_OTHER) return;
  const Attributes attributes;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace skewline
