// The microkernels that have a dot product of quads, and the choice among all.

#include "backends/cpu/vector/integer/integer_tiles.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/integer/integer_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/integer/column_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kVectorBytes = 4 * kLanes;
constexpr int kTileRows = 6;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// In assembly, since no target is built with VNNI, and since GCC would spill the sums to load ahead.
template <bool kHasVexForm>
struct Vnni {
  static constexpr int kVectors = kLanes / 4;
  static HWY_INLINE void add(Quads& sum, Quads codes, Quads weights) {
    if constexpr (kHasVexForm)
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(codes.raw), "x"(weights.raw));
    else
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(weights.raw));
  }
};
#else
/// Highway's dot product, which is one or two instructions on Arm. The tile is that of AVX-512, so any
/// processor tests all that VNNI's microkernels do but the instruction itself.
struct Portable {
  static constexpr int kVectors = 4;
  static HWY_INLINE void add(Quads& sum, Quads codes, Quads weights) {
    sum = hn::SumOfMulQuadAccumulate(Words(), hn::BitCast(hn::Repartition<uint8_t, Words>(), codes),
                                     hn::BitCast(hn::Repartition<int8_t, Words>(), weights), sum);
  }
};
#endif

template <class Dot, int kRows, int kVectors>
struct Tile {
  /// Declared for the same reason as that of the float tile, in microkernel-inl.h.
  HWY_INLINE Tile() = default;

  HWY_INLINE void add(int64_t offset, const int8_t* panel) {
    Quads weights[kVectors];
    HWY_UNROLL(4)
    for (int vector = 0; vector < kVectors; ++vector)
      weights[vector] = hn::Load(Words(), reinterpret_cast<const int32_t*>(panel) + vector * kLanes);
    HWY_UNROLL(6)
    for (int row = 0; row < kRows; ++row) {
      int32_t quad;
      std::memcpy(&quad, rows[row] + offset, sizeof(quad));
      const Quads codes = hn::Set(Words(), quad);
      HWY_UNROLL(4)
      for (int vector = 0; vector < kVectors; ++vector) Dot::add(sums[row][vector], codes, weights[vector]);
    }
  }

  HWY_INLINE void add_segments(const IntegerTiles& job, const int8_t*& upcoming) {
    const int8_t* panel = job.panel;
    for (const int64_t segment : job.segments) {
      const int64_t end = segment + 4 * job.quads;
      for (int64_t offset = segment; offset < end; offset += 4, panel += kVectors * kVectorBytes) {
        __builtin_prefetch(upcoming += job.fetch_step, 0, 2);
        add(offset, panel);
      }
    }
  }

  template <class Visit>
  HWY_INLINE void for_each_sum(Visit visit) {
    HWY_UNROLL(24)
    for (int index = 0; index < kRows * kVectors; ++index)
      visit(sums[index / kVectors][index % kVectors], index / kVectors, index % kVectors * kLanes);
  }

  const uint8_t* rows[kRows];
  Quads sums[kRows][kVectors];
};

/// Does as many whole tiles as there are from `row` on, and returns the row after them.
template <class Dot, int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN int64_t multiply_tiles(const IntegerTiles& given, int64_t row) {
  const IntegerTiles job = given;
  const int8_t* upcoming = job.upcoming ? job.upcoming : job.panel;
  for (; row + kRows <= std::ssize(job.rows); row += kRows) {
    Tile<Dot, kRows, kVectors> tile;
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

template <class Dot, int kVectors = Dot::kVectors>
void multiply(const IntegerTiles& job) {
  if constexpr (kVectors > 1) {
    if (job.vectors < kVectors) return multiply<Dot, kVectors - 1>(job);
  }
  const auto rows = std::ssize(job.rows);
  int64_t row = rows < kTileRows ? 0 : multiply_tiles<Dot, kTileRows, kVectors>(job, 0);
  if (row + 1 < rows) row = multiply_tiles<Dot, 2, kVectors>(job, row);
  if (row < rows) multiply_tiles<Dot, 1, kVectors>(job, row);
}

template <class Dot>
HWY_FLATTEN void multiply_columnwise(const ColumnTiles& job) {
  for_each_pass(job, []<class Pass>(const Pass& pass) HWY_ATTR {
    Quads weights[Pass::kSegments];
    HWY_UNROLL(3)
    for (int index = 0; index < Pass::kSegments; ++index) weights[index] = pass.weights(index);
    pass.run([&](Quads& sum, Quads codes, int index) HWY_ATTR { Dot::add(sum, codes, weights[index]); });
  });
}

template <class Dot>
HWY_FLATTEN void spin(int64_t products) {
  Tile<Dot, kTileRows, Dot::kVectors> tile;
  tile.for_each_sum([](Quads& sum, int row, int64_t column)
                        HWY_ATTR { sum = hn::Iota(Words(), row + column * kTileRows); });
  const Quads weights = hn::Iota(Words(), static_cast<int32_t>(products));
  // Each sum is its own factor, so that the compiler can share no work between them.
  for (; products > 0; products -= kTileRows * Dot::kVectors * kVectorBytes)
    tile.for_each_sum([&](Quads& sum, int, int64_t) HWY_ATTR { Dot::add(sum, sum, weights); });
  [[maybe_unused]] volatile int32_t kept = 0;
  tile.for_each_sum([&](Quads& sum, int, int64_t) HWY_ATTR { kept = hn::ReduceSum(Words(), sum); });
}

template <class Dot>
const IntegerMicrokernel* microkernel(std::string_view name) {
  static const IntegerMicrokernel kMicrokernel{
      name, kLanes, kTileRows, Dot::kVectors, multiply<Dot>, multiply_columnwise<Dot>, spin<Dot>};
  return &kMicrokernel;
}

}  // namespace

/// Null where the processor lacks the instruction.
const IntegerMicrokernel* dot_microkernel() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return __builtin_cpu_supports("avx512vnni") ? microkernel<Vnni<false>>("AVX-512 VNNI") : nullptr;
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  if (__builtin_cpu_supports("avxvnni")) return microkernel<Vnni<true>>("AVX-VNNI");
  // The same tile in another encoding, by which a processor with only AVX-512's VNNI tests it.
  const bool has_other = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl");
  return has_other ? microkernel<Vnni<false>>("AVX-VNNI") : nullptr;
#else
  return microkernel<Portable>("portable");
#endif
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {
namespace {

HWY_EXPORT(dot_microkernel);

std::string& forced_name() {
  static std::string name;
  return name;
}

}  // namespace

std::vector<const IntegerMicrokernel*> integer_microkernels() {
  std::vector found{HWY_DYNAMIC_DISPATCH(dot_microkernel)(), pair_microkernel()};
  std::erase(found, nullptr);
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
