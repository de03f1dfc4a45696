#include "backends/cpu/blocked/block_tiles.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/blocked/block_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

using Words = hn::ScalableTag<int32_t>;
using Quads = hn::Vec<Words>;
constexpr int64_t kLanes = hn::MaxLanes(Words());
constexpr int kVectors = 2;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int kMostRows = kLanes == 16 ? 8 : 4;
/// Weights are fetched this many words ahead, across the page boundaries at which the hardware stops.
constexpr int64_t kFetchDistance = 512;

template <class T>
HWY_INLINE auto as(Quads quads) {
  return hn::BitCast(hn::Repartition<T, Words>(), quads);
}

HWY_INLINE Quads load_words(const uint32_t* words) {
  return hn::Load(Words(), reinterpret_cast<const int32_t*>(words));
}

template <class T>
HWY_INLINE T read_at(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof(value));
  return value;
}

HWY_INLINE Quads low_nibbles(Quads words) { return hn::And(words, hn::Set(Words(), 0x0F0F0F0F)); }
HWY_INLINE Quads high_nibbles(Quads words) { return low_nibbles(hn::ShiftRight<4>(words)); }
HWY_INLINE auto centred(Quads bytes) { return as<int8_t>(hn::Xor(bytes, hn::Set(Words(), ~0x7F7F7F7F))); }

// A dot product adds four products of unsigned weights and signed activations to each lane, exactly. It may
// take `kByteBias` from each 8-bit weight, and its sums of nibbles are read through `widened`.

/// Highway's, which is one instruction on Arm.
struct Portable {
  static constexpr float kByteBias = 128;
  template <bool kStarts>
  static HWY_INLINE void add_nibbles(Quads& sum, Quads weights, Quads codes) {
    sum = hn::SumOfMulQuadAccumulate(Words(), as<int8_t>(weights), as<int8_t>(codes), sum);
  }
  static HWY_INLINE void add_bytes(Quads& sum, Quads weights, Quads codes) {
    sum = hn::SumOfMulQuadAccumulate(Words(), centred(weights), as<int8_t>(codes), sum);
  }
  static HWY_INLINE Quads widened(Quads sum) { return sum; }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// In assembly, since no target is built with VNNI, and since GCC would spill the sums to load ahead.
struct Vnni {
  static constexpr float kByteBias = 0;
  static bool is_supported() {
    return kLanes == 16 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni");
  }
  template <bool kStarts>
  static HWY_INLINE void add_nibbles(Quads& sum, Quads weights, Quads codes) {
#if HWY_TARGET == HWY_AVX2
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "x"(codes.raw));
#else
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(codes.raw));
#endif
  }
  static HWY_INLINE void add_bytes(Quads& sum, Quads weights, Quads codes) {
    add_nibbles<false>(sum, weights, codes);
  }
  static HWY_INLINE Quads widened(Quads sum) { return sum; }
};

/// Half of a group's products with nibbles is at most 16 * 15 * 127, so 16 bits hold it.
struct Pairs {
  static constexpr float kByteBias = 128;
  template <bool kStarts>
  static HWY_INLINE void add_nibbles(Quads& sum, Quads weights, Quads codes) {
    if constexpr (kStarts) {
      asm volatile("vpmaddubsw %2, %1, %0" : "=v"(sum.raw) : "v"(weights.raw), "v"(codes.raw));
      return;
    }
    Quads pairs;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(pairs.raw)
                 : "v"(weights.raw), "v"(codes.raw));
  }
  /// The weights' signs pass to the activations. A pair is then at most 2 * 128 * 127, and cannot saturate.
  static HWY_INLINE void add_bytes(Quads& sum, Quads weights, Quads codes) {
    const auto sizes = hn::BitCast(hn::Repartition<uint8_t, Words>(), hn::Abs(centred(weights)));
    const auto pairs =
        hn::SatWidenMulPairwiseAdd(hn::Repartition<int16_t, Words>(), sizes,
                                   hn::IfNegativeThenNegOrUndefIfZero(centred(weights), as<int8_t>(codes)));
    sum = hn::Add(sum, widened(hn::BitCast(Words(), pairs)));
    asm volatile("" : "+v"(sum.raw));
  }
  static HWY_INLINE Quads widened(Quads sum) {
    return hn::WidenMulPairwiseAdd(Words(), as<int16_t>(sum), as<int16_t>(hn::Set(Words(), 0x10001)));
  }
};
using Baseline = Pairs;
#else
struct Vnni : Portable {
  static bool is_supported() { return false; }
};
using Baseline = Portable;
#endif

enum class Storage : uint8_t { Nibbles, UnpackedNibbles, Bytes };

/// Those of one vector of a block's columns.
HWY_INLINE Vec zeros_at(const BlockFormat& format, const BlockPanel& panel, int64_t index) {
  if (format.zeros == BlockFormat::Zeros::None) return splat(format.middle());
  if (format.zeros == BlockFormat::Zeros::Floats)
    return hn::Load(Floats(), reinterpret_cast<const float*>(panel.zeros) + index);
  const auto* bytes = reinterpret_cast<const uint8_t*>(panel.zeros) + index;
  return hn::ConvertTo(Floats(), hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<uint8_t, Words>(), bytes)));
}

HWY_NOINLINE void store_rows(const BlockTiles& job, int64_t column, int64_t first, int64_t rows,
                             const float* totals) {
  const Finish finish = job.finish;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t offset = (first + row) * job.c_stride + column;
    for_each_vector(std::min(kWidth, job.columns - column), [&](size_t i, auto io) HWY_ATTR {
      Vec result = Whole::load(totals + row * kWidth + i);
      if (finish.bias) result = hn::Add(result, io.load(finish.bias + column + i));
      if (finish.residual) result = hn::Add(result, io.load(finish.residual + offset + i));
      io.store(clamp(result, finish.low, finish.high), job.c + offset + i);
    });
  }
}

/// `kIsUsual` stands for groups of 32 and no zero points, which get a loop without a branch.
template <class Dot, Storage kStorage, bool kIsUsual, int kRows>
struct Tile {
  static constexpr int64_t kStepWords = kStorage == Storage::Nibbles ? kWidth : 2 * kWidth;

  /// Declared for the same reason as that of the float tile, in microkernel-inl.h.
  HWY_INLINE Tile() = default;

  template <class Visit>
  HWY_INLINE void for_each_sum(Visit visit) {
    HWY_UNROLL(16)
    for (int index = 0; index < kRows * kVectors; ++index) visit(index / kVectors, index % kVectors);
  }

  /// A step covers eight weights of each column, in two halves. The first of a group starts its sums.
  template <int kHalf, bool kStarts>
  HWY_INLINE void add_half(const uint32_t* step, const std::byte* codes) {
    Quads weights[kVectors];
    HWY_UNROLL(2)
    for (int vector = 0; vector < kVectors; ++vector) {
      if constexpr (kStorage == Storage::Nibbles)
        weights[vector] = (kHalf == 0 ? low_nibbles : high_nibbles)(load_words(step + vector * kLanes));
      else
        weights[vector] = load_words(step + kHalf * kWidth + vector * kLanes);
    }
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Quads quad = hn::Set(Words(), read_at<int32_t>(codes + row * stride + 4 * kHalf));
      HWY_UNROLL(2)
      for (int vector = 0; vector < kVectors; ++vector) {
        Quads& sum = sums[row][vector];
        if constexpr (kStarts) sum = hn::Zero(Words());
        if constexpr (kStorage == Storage::Bytes)
          Dot::add_bytes(sum, weights[vector], quad);
        else
          Dot::template add_nibbles<kStarts>(sum, weights[vector], quad);
      }
    }
  }

  /// Takes sixteen weights of each column, and moves on.
  template <bool kStarts>
  HWY_INLINE void add_two_steps(const uint32_t*& step, const std::byte*& codes) {
    if constexpr (kStorage != Storage::UnpackedNibbles) {
      HWY_UNROLL(8)
      for (int64_t word = 0; word < 2 * kStepWords; word += 16)
        __builtin_prefetch(step + kFetchDistance + word);
    }
    add_half<0, kStarts>(step, codes);
    add_half<1, false>(step, codes);
    add_half<0, false>(step + kStepWords, codes + 8);
    add_half<1, false>(step + kStepWords, codes + 8);
    step += 2 * kStepWords;
    codes += 16;
  }

  /// `factors` are the first row's scale and offset, and `zeros` what is still to be multiplied into that.
  HWY_INLINE void add_to_totals(const std::byte* factors, const float* scales, const Vec* zeros) {
    const Vec column_scales[kVectors] = {hn::Load(Floats(), scales), hn::Load(Floats(), scales + kLanes)};
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Vec scale = splat(read_at<float>(factors + row * stride));
      const Vec offset = splat(read_at<float>(factors + row * stride + 4));
      HWY_UNROLL(2)
      for (int vector = 0; vector < kVectors; ++vector) {
        const Quads sum = kStorage == Storage::Bytes ? sums[row][vector] : Dot::widened(sums[row][vector]);
        const Vec real = hn::MulAdd(hn::ConvertTo(Floats(), sum), scale,
                                    kIsUsual ? offset : hn::Mul(offset, zeros[vector]));
        totals[row][vector] = hn::MulAdd(real, column_scales[vector], totals[row][vector]);
      }
    }
  }

  int64_t stride;
  Quads sums[kRows][kVectors];
  Vec totals[kRows][kVectors];
};

/// For the panel at `column`, does as many whole tiles as there are from `row` on, and then smaller ones.
template <class Dot, Storage kStorage, bool kIsUsual, int kRows = kMostRows>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const BlockTiles& job, int64_t column, int64_t row) {
  const BlockFormat format = job.format;
  const bool has_long_groups = kIsUsual || format.group() == 32;
  const int64_t groups = has_long_groups ? format.block / 32 : format.block / 16;
  const float* const first_scales = job.panel.scales + column * format.blocks;
  const float* const end = first_scales + format.blocks * kWidth;
  const uint32_t* const weights =
      kStorage == Storage::UnpackedNibbles ? job.unpacked : job.panel.codes + column * format.words();
  Tile<Dot, kStorage, kIsUsual, kRows> tile;
  tile.stride = format.blocks * groups * format.group_bytes();
  for (; row + kRows <= job.count; row += kRows) {
    tile.for_each_sum([&](int at, int vector) HWY_ATTR { tile.totals[at][vector] = splat(0); });
    for (int at = 0; at < kRows; ++at) __builtin_prefetch(job.c + (row + at) * job.c_stride + column, 1);
    const uint32_t* step = weights;
    const std::byte* codes = job.rows + row * tile.stride;
    int64_t left = groups;
    for (const float* scales = first_scales; scales < end; codes += 8) {
      if constexpr (kStorage != Storage::UnpackedNibbles) __builtin_prefetch(scales + kFetchDistance / 4);
      tile.template add_two_steps<true>(step, codes);
      if (has_long_groups) tile.template add_two_steps<false>(step, codes);
      Vec zeros[kVectors] = {splat(1), splat(1)};
      if (!kIsUsual && format.zeros != BlockFormat::Zeros::None) {
        const Vec bias = splat(kStorage == Storage::Bytes ? Dot::kByteBias : 0);
        zeros[0] = hn::Sub(zeros_at(format, job.panel, scales - job.panel.scales), bias);
        zeros[1] = hn::Sub(zeros_at(format, job.panel, scales - job.panel.scales + kLanes), bias);
      }
      tile.add_to_totals(codes, scales, zeros);
      if (--left > 0) continue;
      left = groups;
      scales += kWidth;
    }
    HWY_ALIGN float totals[kRows * kWidth];
    tile.for_each_sum([&](int at, int vector) HWY_ATTR {
      hn::Store(tile.totals[at][vector], Floats(), totals + at * kWidth + vector * kLanes);
    });
    store_rows(job, column, row, kRows, totals);
  }
  if constexpr (kRows > 1) {
    // Too few rows are left to gain from unpacked weights.
    constexpr Storage kRest = kStorage == Storage::Bytes ? Storage::Bytes : Storage::Nibbles;
    if (row < job.count) multiply_tiles<Dot, kRest, kIsUsual, kRows / 2>(job, column, row);
  }
}

void unpack_nibbles(const BlockTiles& job, int64_t column) {
  const float* scales = job.panel.scales + column * job.format.blocks;
  for (int64_t scale = 0; scale < job.format.blocks * kWidth; scale += 16) __builtin_prefetch(scales + scale);
  const uint32_t* codes = job.panel.codes + column * job.format.words();
  auto* unpacked = reinterpret_cast<int32_t*>(job.unpacked);
  for (int64_t step = 0, end = job.format.words() * kWidth; step < end; step += kWidth) {
    __builtin_prefetch(codes + step + kFetchDistance);
    for (int64_t lane = 0; lane < kWidth; lane += kLanes) {
      const Quads words = load_words(codes + step + lane);
      hn::Store(low_nibbles(words), Words(), unpacked + 2 * step + lane);
      hn::Store(high_nibbles(words), Words(), unpacked + 2 * step + kWidth + lane);
    }
  }
}

template <class Dot, bool kIsUsual>
void multiply_nibbles(const BlockTiles& job, int64_t column) {
  if (job.count == 1) return multiply_tiles<Dot, Storage::Nibbles, kIsUsual, 1>(job, column, 0);
  if (!job.unpacked) return multiply_tiles<Dot, Storage::Nibbles, kIsUsual>(job, column, 0);
  unpack_nibbles(job, column);
  multiply_tiles<Dot, Storage::UnpackedNibbles, kIsUsual>(job, column, 0);
}

template <class Dot>
void multiply_with(const BlockTiles& job) {
  const bool is_usual = job.format.group() == 32 && job.format.zeros == BlockFormat::Zeros::None;
  for (int64_t column = 0; column < job.columns; column += kWidth) {
    if (job.format.bits == 8)
      multiply_tiles<Dot, Storage::Bytes, false>(job, column, 0);
    else
      (is_usual ? multiply_nibbles<Dot, true> : multiply_nibbles<Dot, false>)(job, column);
  }
}

/// `zero` is what multiplies the offset, unless the weights have zeros of their own.
template <int64_t kGroup>
HWY_INLINE void quantize_group(const float* reals, float zero, std::byte* quantized) {
  const hn::CappedTag<float, 8> floats;
  const hn::Rebind<int8_t, decltype(floats)> bytes;
  constexpr int64_t kStep = hn::MaxLanes(floats);
  auto largest = hn::Zero(floats);
  // Zero, unless some element is not finite, which must show in the result.
  auto poison = hn::Zero(floats);
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kGroup; i += kStep) {
    const auto x = hn::LoadU(floats, reals + i);
    largest = hn::Max(largest, hn::Abs(x));
    poison = hn::Add(poison, hn::Sub(x, x));
  }
  const float bound = hn::ReduceMax(floats, largest);
  const auto inverse = hn::Set(floats, bound > 0x1p-120F ? 127 / bound : 0);
  auto sum = poison;
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kGroup; i += kStep) {
    const auto codes = hn::NearestInt(hn::Mul(hn::LoadU(floats, reals + i), inverse));
    sum = hn::Add(sum, hn::ConvertTo(floats, codes));
    hn::StoreU(hn::DemoteTo(bytes, codes), bytes, reinterpret_cast<int8_t*>(quantized) + i);
  }
  const float scale = bound * (1.0F / 127);
  const float factors[2] = {scale, -zero * scale * hn::ReduceSum(floats, sum)};
  std::memcpy(quantized + kGroup, factors, sizeof(factors));
}

template <int64_t kGroup>
HWY_FLATTEN void quantize_groups(const BlockFormat& format, const float* row, float zero,
                                 std::byte* quantized) {
  const int64_t groups = format.blocks * format.block / kGroup;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t left = format.depth - group * kGroup;
    float padded[kGroup];
    if (left < kGroup) {
      for (int64_t i = 0; i < kGroup; ++i) padded[i] = i < left ? row[group * kGroup + i] : 0;
    }
    quantize_group<kGroup>(left < kGroup ? padded : row + group * kGroup, zero,
                           quantized + group * (kGroup + 8));
  }
  if (format.bits == 8) return;
  // A word's low nibbles are the weights at even depths, and its high ones those at odd depths.
  const hn::FixedTag<uint8_t, 16> bytes;
  const auto order = hn::Dup128VecFromValues(bytes, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
  for (int64_t group = 0; group < groups; ++group) {
    auto* codes = reinterpret_cast<uint8_t*>(quantized) + group * (kGroup + 8);
    for (int64_t i = 0; i < kGroup; i += 16)
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(bytes, codes + i), order), bytes, codes + i);
  }
}

/// Calls visit(depth, its parity, vector, code - zero) for each weight of a block, up to the depth.
template <int kBits, class Visit>
HWY_INLINE void for_each_weight(const BlockFormat& format, const BlockPanel& panel, int64_t block,
                                Visit visit) {
  constexpr int kPerWord = 32 / kBits;
  const Vec zeros[kVectors] = {zeros_at(format, panel, block * kWidth),
                               zeros_at(format, panel, block * kWidth + kLanes)};
  const int64_t end = std::min(format.depth, (block + 1) * format.block);
  for (int64_t depth = block * format.block; depth < end; depth += kPerWord) {
    const uint32_t* step = panel.codes + depth / kPerWord * kWidth;
    __builtin_prefetch(step + kFetchDistance);
    Quads words[kVectors] = {load_words(step), load_words(step + kLanes)};
    HWY_UNROLL(8)
    for (int place = 0; place < kPerWord; ++place) {
      if (depth + place >= end) break;
      HWY_UNROLL(2)
      for (int vector = 0; vector < kVectors; ++vector) {
        const Quads codes = hn::And(words[vector], hn::Set(Words(), (1 << kBits) - 1));
        visit(depth + place, place % 2, vector, hn::Sub(hn::ConvertTo(Floats(), codes), zeros[vector]));
        words[vector] = hn::ShiftRight<kBits>(words[vector]);
      }
    }
  }
}

template <int kBits>
HWY_FLATTEN void multiply_float_row(const BlockTiles& job, int64_t column, int64_t row) {
  const BlockFormat format = job.format;
  const BlockPanel panel = job.panel.from(column, format);
  const float* reals = reinterpret_cast<const float*>(job.rows) + row * format.depth;
  HWY_ALIGN float totals[kWidth] = {};
  for (int64_t block = 0, blocks = format.blocks; block < blocks; ++block) {
    // Even and odd depths are summed apart, which hides the latency of a multiply-add.
    Vec sums[2][kVectors] = {{splat(0), splat(0)}, {splat(0), splat(0)}};
    for_each_weight<kBits>(
        format, panel, block, [&](int64_t depth, int parity, int vector, Vec weight) HWY_ATTR {
          sums[parity][vector] = hn::MulAdd(weight, splat(reals[depth]), sums[parity][vector]);
        });
    HWY_UNROLL(2)
    for (int vector = 0; vector < kVectors; ++vector) {
      const Vec scales = Whole::load(panel.scales + block * kWidth + vector * kLanes);
      float* total = totals + vector * kLanes;
      Whole::store(hn::MulAdd(hn::Add(sums[0][vector], sums[1][vector]), scales, Whole::load(total)), total);
    }
  }
  store_rows(job, column, row, 1, totals);
}

template <int kBits>
HWY_FLATTEN void dequantize_blocks(const BlockFormat format, const BlockPanel panel, float* floats) {
  for (int64_t block = 0, blocks = format.blocks; block < blocks; ++block) {
    const Vec scales[kVectors] = {Whole::load(panel.scales + block * kWidth),
                                  Whole::load(panel.scales + block * kWidth + kLanes)};
    for_each_weight<kBits>(format, panel, block, [&](int64_t depth, int, int vector, Vec weight) HWY_ATTR {
      Whole::store(hn::Mul(weight, scales[vector]), floats + depth * kWidth + vector * kLanes);
    });
  }
}

}  // namespace

void round_activations(const BlockFormat& format, const float* row, std::byte* quantized) {
  float bias = format.bits == 4 ? 0 : Baseline::kByteBias;
  if (format.bits == 8 && Vnni::is_supported()) bias = Vnni::kByteBias;
  const float zero = format.zeros == BlockFormat::Zeros::None ? format.middle() - bias : 1;
  (format.group() == 32 ? quantize_groups<32> : quantize_groups<16>)(format, row, zero, quantized);
}

void multiply_quantized(const BlockTiles& job) {
  if constexpr (!std::is_base_of_v<Portable, Vnni>) {
    if (Vnni::is_supported()) return multiply_with<Vnni>(job);
  }
  multiply_with<Baseline>(job);
}

void multiply_floats(const BlockTiles& job) {
  for (int64_t column = 0; column < job.columns; column += kWidth) {
    for (int64_t row = 0; row < job.count; ++row)
      (job.format.bits == 4 ? multiply_float_row<4> : multiply_float_row<8>)(job, column, row);
  }
}

void dequantize_weights(const BlockFormat& format, const BlockPanel& panel, float* floats) {
  (format.bits == 4 ? dequantize_blocks<4> : dequantize_blocks<8>)(format, panel, floats);
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(round_activations);
HWY_EXPORT(multiply_quantized);
HWY_EXPORT(multiply_floats);
HWY_EXPORT(dequantize_weights);

void quantize_activations(const BlockFormat& format, const float* row, std::byte* quantized) {
  HWY_DYNAMIC_DISPATCH(round_activations)(format, row, quantized);
}
void multiply_quantized_rows(const BlockTiles& job) { HWY_DYNAMIC_DISPATCH(multiply_quantized)(job); }
void multiply_float_rows(const BlockTiles& job) { HWY_DYNAMIC_DISPATCH(multiply_floats)(job); }
void dequantize_panel(const BlockFormat& format, const BlockPanel& panel, float* floats) {
  HWY_DYNAMIC_DISPATCH(dequantize_weights)(format, panel, floats);
}

}  // namespace skewline::cpu
#endif
