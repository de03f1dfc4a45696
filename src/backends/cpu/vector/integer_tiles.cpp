#include "backends/cpu/vector/integer_tiles.h"

#include <algorithm>
#include <bit>
#include <cstring>

// A tile is an array of vectors, which SVE's cannot be. NEON has the same dot product.
#ifdef __aarch64__
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS HWY_ALL_SVE
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/integer_tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Words = hn::ScalableTag<int32_t>;
using Quads = hn::Vec<Words>;
constexpr int64_t kLanes = hn::MaxLanes(Words());
constexpr int64_t kVectorBytes = 4 * kLanes;

template <class T>
HWY_INLINE auto as(Quads quads) {
  return hn::BitCast(hn::Repartition<T, Words>(), quads);
}

/// Highway's dot product, which is one or two instructions on Arm.
struct Portable {
  static constexpr int kRows = 4;
  static constexpr int kVectors = 2;
  static constexpr bool kSaturates = false;
  static HWY_INLINE void add(Quads& sum, Quads codes, Quads weights) {
    sum = hn::SumOfMulQuadAccumulate(Words(), as<uint8_t>(codes), as<int8_t>(weights), sum);
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// In assembly, since no target is built with VNNI, and since GCC would spill the sums to load ahead.
template <bool kHasVexForm>
struct Vnni {
  static constexpr int kRows = 6;
  static constexpr int kVectors = kLanes / 4;
  static constexpr bool kSaturates = false;
  static HWY_INLINE void add(Quads& sum, Quads codes, Quads weights) {
    if constexpr (kHasVexForm)
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(codes.raw), "x"(weights.raw));
    else
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(weights.raw));
  }
};

/// Adds pairs of products in 16 bits first, which is exact only for weights that are known to be small
/// enough.
struct Pairs {
  static constexpr int kRows = kLanes == 8 ? 4 : 6;
  static constexpr int kVectors = 2;
  static constexpr bool kSaturates = true;
  static HWY_INLINE void add(Quads& sum, Quads codes, Quads weights) {
    Quads pairs;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(pairs.raw)
                 : "v"(codes.raw), "v"(weights.raw), "v"(hn::Set(Words(), 0x10001).raw));
  }
};
#endif

template <class Dot, int kRows, int kVectors, bool kColumnwise>
struct Tile {
  HWY_INLINE Quads codes_at(int row, int64_t offset, int vector) const {
    const uint8_t* first = rows[row] + offset;
    if constexpr (kColumnwise)
      return hn::Load(Words(), reinterpret_cast<const int32_t*>(first) + vector * kLanes);
    int32_t quad;
    std::memcpy(&quad, first, sizeof(quad));
    return hn::Set(Words(), quad);
  }

  /// Takes only the bytes of each quad of weights that are in `kMask`.
  template <uint32_t kMask = UINT32_MAX>
  HWY_INLINE void add(int64_t offset, const int8_t* panel) {
    Quads weights[kVectors];
    HWY_UNROLL(4)
    for (int vector = 0; vector < kVectors; ++vector) {
      weights[vector] = hn::Load(Words(), reinterpret_cast<const int32_t*>(panel) + vector * kLanes);
      if constexpr (kMask != UINT32_MAX)
        weights[vector] = hn::And(weights[vector], hn::Set(Words(), static_cast<int32_t>(kMask)));
    }
    HWY_UNROLL(6)
    for (int row = 0; row < kRows; ++row) {
      const Quads first = codes_at(row, offset, 0);
      HWY_UNROLL(4)
      for (int vector = 0; vector < kVectors; ++vector)
        Dot::add(sums[row][vector], kColumnwise && vector > 0 ? codes_at(row, offset, vector) : first,
                 weights[vector]);
    }
  }

  /// One product alone always fits 16 bits.
  HWY_INLINE void add_exactly(int64_t offset, const int8_t* panel) {
    if constexpr (Dot::kSaturates) {
      add<0x00ff00ff>(offset, panel);
      add<0xff00ff00>(offset, panel);
    } else {
      add(offset, panel);
    }
  }

  /// The safe quads go first and then the risky ones, so that no branch depends on a single quad.
  HWY_INLINE void add_by_risk(const IntegerTiles& job, int64_t offset, int64_t first,
                              const int8_t*& upcoming) {
    constexpr int64_t kBitsAtOnce = 56;
    for (int64_t done = 0; done < job.quads; done += kBitsAtOnce) {
      const auto quad = static_cast<uint64_t>(first + done);
      uint64_t bits;
      std::memcpy(&bits, job.risks + quad / 8, sizeof(bits));
      bits >>= quad % 8;
      const uint64_t all = (uint64_t{1} << std::min(kBitsAtOnce, job.quads - done)) - 1;
      const int8_t* panel = job.panel + quad * kStep;
      for (uint64_t left = ~bits & all; left != 0; left &= left - 1, upcoming += job.fetch_step) {
        const int64_t at = std::countr_zero(left);
        __builtin_prefetch(upcoming, 0, 2);
        add(offset + 4 * (done + at), panel + at * kStep);
      }
      for (uint64_t left = bits & all; left != 0; left &= left - 1) {
        const int64_t at = std::countr_zero(left);
        add_exactly(offset + 4 * (done + at), panel + at * kStep);
      }
    }
  }

  HWY_INLINE void add_segments(const IntegerTiles& job, const int8_t*& upcoming) {
    const int8_t* panel = job.panel;
    for (int64_t first = 0; const int64_t segment : job.segments) {
      if constexpr (kColumnwise) {
        add_exactly(segment, panel);
        panel += kStep;
      } else if constexpr (Dot::kSaturates) {
        add_by_risk(job, segment, first, upcoming);
        first += job.quads;
      } else {
        const int64_t end = segment + 4 * job.quads;
        for (int64_t offset = segment; offset < end;
             offset += 4, panel += kStep, upcoming += job.fetch_step) {
          __builtin_prefetch(upcoming, 0, 2);
          add(offset, panel);
        }
      }
    }
  }

  template <class Visit>
  HWY_INLINE void for_each_sum(Visit visit) {
    HWY_UNROLL(24)
    for (int index = 0; index < kRows * kVectors; ++index)
      visit(sums[index / kVectors][index % kVectors], index / kVectors, index % kVectors * kLanes);
  }

  static constexpr int64_t kStep = kVectors * kVectorBytes;
  const uint8_t* rows[kRows];
  Quads sums[kRows][kVectors];
};

/// Does as many whole tiles as there are from `row` on, and returns the row after them.
template <class Dot, int kRows, int kVectors, bool kColumnwise>
HWY_NOINLINE HWY_FLATTEN int64_t multiply_tiles(const IntegerTiles& given, int64_t row) {
  const IntegerTiles job = given;
  const int8_t* upcoming = job.upcoming ? job.upcoming : job.panel;
  for (; row + kRows <= std::ssize(job.rows); row += kRows) {
    Tile<Dot, kRows, kVectors, kColumnwise> tile;
    HWY_UNROLL(6)
    for (int index = 0; index < kRows; ++index) tile.rows[index] = job.rows[row + index];
    tile.for_each_sum([&](Quads& sum, int, int64_t column)
                          HWY_ATTR { sum = hn::LoadU(Words(), job.initial + column); });
    tile.add_segments(job, upcoming);
    tile.for_each_sum([&](Quads& sum, int index, int64_t column) HWY_ATTR {
      hn::StoreU(sum, Words(), job.sums + (row + index) * kStripColumns + column);
    });
  }
  return row;
}

template <class Dot, bool kColumnwise, int kVectors = Dot::kVectors>
void multiply(const IntegerTiles& job) {
  if constexpr (kVectors > 1) {
    if (job.vectors < kVectors) return multiply<Dot, kColumnwise, kVectors - 1>(job);
  }
  const auto rows = std::ssize(job.rows);
  int64_t row = rows < Dot::kRows ? 0 : multiply_tiles<Dot, Dot::kRows, kVectors, kColumnwise>(job, 0);
  if constexpr (!kColumnwise) {
    if (row + 1 < rows) row = multiply_tiles<Dot, 2, kVectors, false>(job, row);
  }
  if (row < rows) multiply_tiles<Dot, 1, kVectors, kColumnwise>(job, row);
}

template <class Dot>
HWY_FLATTEN void spin(int64_t products) {
  constexpr int kSums = Dot::kRows * Dot::kVectors;
  Tile<Dot, Dot::kRows, Dot::kVectors, false> tile;
  tile.for_each_sum([](Quads& sum, int row, int64_t column)
                        HWY_ATTR { sum = hn::Iota(Words(), row + column); });
  const Quads weights = hn::Iota(Words(), static_cast<int32_t>(products));
  for (; products > 0; products -= kSums * kVectorBytes)
    tile.for_each_sum([&](Quads& sum, int, int64_t) HWY_ATTR {
      Dot::add(sum, std::is_same_v<Dot, Portable> ? sum : weights, weights);
    });
  [[maybe_unused]] volatile int32_t kept = 0;
  tile.for_each_sum([&](Quads& sum, int, int64_t) HWY_ATTR { kept = hn::ReduceSum(Words(), sum); });
}

template <class Dot>
const IntegerMicrokernel* microkernel(std::string_view name) {
  static const IntegerMicrokernel kMicrokernel{
      name,     kLanes, Dot::kRows, Dot::kVectors, Dot::kSaturates, multiply<Dot, false>, multiply<Dot, true>,
      spin<Dot>};
  return &kMicrokernel;
}

}  // namespace

void list_microkernels(std::vector<const IntegerMicrokernel*>& found) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) found.push_back(microkernel<Vnni<false>>("AVX-512 VNNI"));
  found.push_back(microkernel<Pairs>("AVX-512"));
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  if (__builtin_cpu_supports("avxvnni")) found.push_back(microkernel<Vnni<true>>("AVX-VNNI"));
  // The same tile in another encoding, by which a processor with only AVX-512's VNNI tests it.
  else if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl"))
    found.push_back(microkernel<Vnni<false>>("AVX-VNNI"));
  found.push_back(microkernel<Pairs>("AVX2"));
#else
  found.push_back(microkernel<Portable>("portable"));
#endif
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {
namespace {

HWY_EXPORT(list_microkernels);

std::string& forced_name() {
  static std::string name;
  return name;
}

}  // namespace

std::vector<const IntegerMicrokernel*> integer_microkernels() {
  std::vector<const IntegerMicrokernel*> found;
  HWY_DYNAMIC_DISPATCH(list_microkernels)(found);
  return found;
}

const IntegerMicrokernel& integer_microkernel() {
  const std::vector<const IntegerMicrokernel*> found = integer_microkernels();
  const auto forced = std::ranges::find(found, forced_name(), &IntegerMicrokernel::name);
  return forced == found.end() ? *found.front() : **forced;
}

void force_integer_microkernel(const std::string& name) { forced_name() = name; }

}  // namespace skewline::cpu
#endif
