#include "backends/cpu/vector/integer/integer_tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/integer/column_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/integer/column_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

using Halves = hn::Repartition<int16_t, Words>;
using Pairs = hn::Vec<Halves>;

HWY_INLINE Pairs add_pairs(Quads codes, Quads weights) {
  return hn::SatWidenMulPairwiseAdd(Halves(), hn::BitCast(hn::Repartition<uint8_t, Words>(), codes),
                                    hn::BitCast(hn::Repartition<int8_t, Words>(), weights));
}

/// Declines if a pair could saturate. See PairRun.
template <class Pass>
HWY_INLINE bool multiply_in_pairs(const Pass& pass) {
  Quads weights[Pass::kSegments];
  Pairs largest = hn::Zero(Halves());
  HWY_UNROLL(3)
  for (int index = 0; index < Pass::kSegments; ++index) {
    weights[index] = pass.weights(index);
    largest = hn::Max(largest, hn::Abs(add_pairs(hn::Set(Words(), 0x01010101), weights[index])));
  }
  if (!hn::AllFalse(Halves(), hn::Gt(largest, hn::Set(Halves(), PairRun::kLargestPair)))) return false;
  pass.run([&](Quads& sum, Quads codes, int index) HWY_ATTR {
    sum = hn::Add(sum,
                  hn::WidenMulPairwiseAdd(Words(), add_pairs(codes, weights[index]), hn::Set(Halves(), 1)));
  });
  return true;
}

/// The even and the odd bytes are factors of 16 bits, which leaves room for a zero point.
template <class Pass>
HWY_INLINE void multiply_in_halves(const Pass& pass, const int32_t* zeros, const uint32_t* masks) {
  const auto even_of = [](Quads quads) HWY_ATTR {
    return hn::ShiftRight<8>(hn::ShiftLeft<8>(hn::BitCast(Halves(), quads)));
  };
  const auto odd_of = [](Quads quads) HWY_ATTR { return hn::ShiftRight<8>(hn::BitCast(Halves(), quads)); };
  Pairs even[Pass::kSegments];
  Pairs odd[Pass::kSegments];
  HWY_UNROLL(3)
  for (int index = 0; index < Pass::kSegments; ++index) {
    even[index] = even_of(pass.weights(index));
    odd[index] = odd_of(pass.weights(index));
    if (!zeros) continue;
    const Pairs zero = hn::DupEven(hn::BitCast(Halves(), hn::LoadU(Words(), zeros + pass.column)));
    const Quads mask = hn::Set(Words(), static_cast<int32_t>(masks[pass.first + index]));
    even[index] = hn::Sub(even[index], hn::And(zero, even_of(mask)));
    odd[index] = hn::Sub(odd[index], hn::And(zero, odd_of(mask)));
  }
  pass.run([&](Quads& sum, Quads quads, int index) HWY_ATTR {
    const auto codes = hn::BitCast(hn::RebindToUnsigned<Halves>(), quads);
    const Pairs low = hn::And(hn::BitCast(Halves(), codes), hn::Set(Halves(), UINT8_MAX));
    const Pairs high = hn::BitCast(Halves(), hn::ShiftRight<8>(codes));
    sum = hn::Add(sum, hn::Add(hn::WidenMulPairwiseAdd(Words(), low, even[index]),
                               hn::WidenMulPairwiseAdd(Words(), high, odd[index])));
  });
}

}  // namespace

HWY_FLATTEN void multiply_each_column(const ColumnTiles& job, const int32_t* zeros, const uint32_t* masks) {
  constexpr bool kAddsPairs = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
  for_each_pass(job, [&](const auto& pass) HWY_ATTR {
    if (!kAddsPairs || zeros || !multiply_in_pairs(pass)) multiply_in_halves(pass, zeros, masks);
  });
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(multiply_each_column);

void multiply_columns(const ColumnTiles& job, const int32_t* zeros, const uint32_t* masks) {
  HWY_DYNAMIC_DISPATCH(multiply_each_column)(job, zeros, masks);
}

}  // namespace skewline::cpu
#endif
