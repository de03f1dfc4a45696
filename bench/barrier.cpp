// What it costs a kernel to fork to all cores and to join again.

#include <fmt/format.h>

#include "device/cores.h"
#include "device/thread_pool.h"
#include "timing.h"

int main() {
  using namespace skewline;
  constexpr int kForks = 100'000;
  ThreadPool pool(static_cast<int>(allowed_cores().size()));
  const auto fork_and_join = [&] {
    for (int fork = 0; fork < kForks; ++fork) {
      // Each task waits for the others, so that no thread can do them all.
      std::atomic<int> absent = pool.size();
      pool.run(pool.size(), [&](int64_t, int) {
        for (--absent; absent > 0;) {
        }
      });
    }
  };
  std::vector<double> rounds(9);
  for (double& seconds : rounds) seconds = bench::seconds_of(fork_and_join);
  fmt::print("{} threads fork, meet and join in {:.2f} us\n", pool.size(),
             bench::median(rounds) / kForks * 1e6);
}
