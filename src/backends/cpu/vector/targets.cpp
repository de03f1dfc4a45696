#include "backends/cpu/vector/targets.h"

#include <hwy/targets.h>

#ifdef __aarch64__
#include <sys/auxv.h>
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

}  // namespace skewline::cpu
