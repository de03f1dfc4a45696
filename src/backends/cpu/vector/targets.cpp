#include "backends/cpu/vector/targets.h"

#include <hwy/targets.h>

#include "backends/cpu/vector/gemm.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

namespace skewline::cpu {
namespace {

void allow_all_targets() {
  hwy::SetSupportedTargetsForTest(0);
#ifdef __aarch64__
  // Highway's library finds the target with the dot product only if it was built with system headers that
  // name these bits, and conda-forge's was not.
  constexpr uint64_t kAesHalvesAndDot = 1 << 3 | 1 << 10 | 1 << 20;
  constexpr uint64_t kI8mmAndBf16 = 1 << 13 | 1 << 14;
  if ((getauxval(AT_HWCAP) & kAesHalvesAndDot) == kAesHalvesAndDot &&
      (getauxval(AT_HWCAP2) & kI8mmAndBf16) == kI8mmAndBf16)
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() | HWY_NEON_BF16);
#endif
}

#ifdef __aarch64__
[[gnu::constructor]] void find_targets_at_load() { allow_all_targets(); }
#endif

std::optional<bool> forced_pairing;

/// AMD's cores add on pipes of their own. From Zen 5 on, they also dispatch and load enough to keep all four
/// busy.
bool has_idle_adders() {
#ifdef __x86_64__
  constexpr unsigned kZen5 = 0x1A;
  unsigned signature = 0, b = 0, c = 0, d = 0;
  __get_cpuid(1, &signature, &b, &c, &d);
  return __builtin_cpu_is("amd") && (signature >> 8 & 0xF) + (signature >> 20 & 0xFF) >= kZen5;
#else
  return false;
#endif
}

}  // namespace

std::vector<std::string> vector_targets() {
  std::vector<std::string> names;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets())
    names.emplace_back(hwy::TargetName(target));
  return names;
}

void force_vector_target(const std::string& name) {
  allow_all_targets();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (name == hwy::TargetName(target)) hwy::SetSupportedTargetsForTest(target);
  }
}

bool pairs_terms() {
  static const bool kHasIdleAdders = has_idle_adders();
  // The tile needs 32 registers.
  constexpr int64_t kWidthOfAvx512 = 32;
  return forced_pairing.value_or(kHasIdleAdders && panel_width() == kWidthOfAvx512);
}

void force_pairing(std::optional<bool> pairs) { forced_pairing = pairs; }

}  // namespace skewline::cpu
