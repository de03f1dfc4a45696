// Prints the FLOP/s that all cores reach on a product whose factors stay in the first-level cache, where the
// register tile does nothing but multiply and add.

#include <fmt/format.h>

#include "backends/cpu/vector/gemm.h"
#include "device/cores.h"
#include "device/thread_pool.h"
#include "timing.h"

int main() {
  using namespace skewline;
  constexpr int64_t kDepth = 192;
  constexpr int64_t kRepeats = 100'000;
  const int64_t width = cpu::panel_width();
  ThreadPool pool(static_cast<int>(allowed_cores().size()));
  const auto multiply = [&](int64_t, int) {
    const Buffer memory(((cpu::kTileRows + width) * kDepth + cpu::kTileRows * width) * sizeof(float));
    auto* panel = memory.as<float>();
    std::fill_n(panel, memory.size() / sizeof(float), 1.0F);
    float* rows = panel + width * kDepth;
    for (int64_t repeat = 0; repeat < kRepeats; ++repeat)
      cpu::gemm({rows, kDepth, panel, rows + cpu::kTileRows * kDepth, width, cpu::kTileRows, width, kDepth});
  };
  double least = HUGE_VAL;
  for (int round = 0; round < 10; ++round)
    least = std::min(least, bench::seconds_of([&] { pool.run(pool.size(), multiply); }));
  fmt::print("{:.4g}\n",
             static_cast<double>(2 * cpu::kTileRows * width * kDepth * kRepeats * pool.size()) / least);
}
