#pragma once

#include "backends/cpu/kernels/kernel_weights.h"
#include "backends/cpu/vector/gemm.h"
#include "backends/cpu/vector/paired/scaling.h"
#include "base/memory.h"

namespace skewline::cpu {

inline constexpr decltype(WeightLayout::format) kFloatPanels{"f32 panels"};
/// These suit the paired product too, and are followed by the facts of their columns.
inline constexpr decltype(WeightLayout::format) kScaledPanels{"scaled panels"};
inline constexpr decltype(WeightLayout::format) kHalfPanels{"f16 panels"};
inline constexpr decltype(WeightLayout::format) kBFloatPanels{"bf16 panels"};

/// Whether float32 weights get scaled panels. A smaller product gains less by pairing than it spends on
/// scaling its rows.
bool is_worth_pairing(int64_t depth, int64_t columns);

/// `matrix` is of [depth, columns]. Its floats are `kept` as that type, which must hold them.
void pack_matrix(KernelWeights& weights, const Tensor& matrix, DType kept);
/// `filters` is of [columns, inputs, taps...]. The depth goes through all inputs for each tap, so without
/// taps this packs a transposed matrix.
void pack_filters(KernelWeights& weights, const Tensor& filters, DType kept);

template <class Float>
ColumnFacts<Float> facts_from(int64_t column, Float* panels, int64_t depth, int64_t columns) {
  const int64_t padded = round_up(columns, panel_width());
  return {panels + depth * padded + column, panels + (depth + 1) * padded + column};
}

/// So many columns stay in the second-level cache as floats, beside what they were made from.
int64_t columns_at_once(int64_t depth);
/// This thread's room for that many columns of half weights, while they are floats.
float* room_for_panels(int64_t depth);

}  // namespace skewline::cpu
