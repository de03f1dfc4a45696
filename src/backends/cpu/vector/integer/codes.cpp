#include "backends/cpu/vector/integer/codes.h"

#include "backends/cpu/vector/integer/integer_tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/integer/codes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {
namespace {

using Words = hn::RebindToSigned<Floats>;
using Ints = hn::Vec<Words>;
/// As many codes as a vector has floats.
using Codes = hn::Rebind<uint8_t, Floats>;
using Bytes = hn::Repartition<uint8_t, Floats>;

HWY_INLINE Ints load_codes(const uint8_t* from, Whole) {
  return hn::PromoteTo(Words(), hn::LoadU(Codes(), from));
}
HWY_INLINE Ints load_codes(const uint8_t* from, Tail tail) {
  return hn::PromoteTo(Words(), hn::LoadN(Codes(), from, tail.count));
}
HWY_INLINE Ints load_sums(const int32_t* from, Whole) { return hn::LoadU(Words(), from); }
HWY_INLINE Ints load_sums(const int32_t* from, Tail tail) { return hn::LoadN(Words(), from, tail.count); }

HWY_INLINE Vec real_of(Ints integers) { return hn::ConvertTo(Floats(), integers); }
HWY_INLINE Vec splat_integer(int32_t value) { return splat(static_cast<float>(value)); }

/// The number must fit.
HWY_INLINE Ints nearest(Vec x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return Ints{_mm512_maskz_cvtps_epi32(0xffff, x.raw)};
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  return Ints{_mm256_cvtps_epi32(x.raw)};
#else
  return hn::NearestInt(x);
#endif
}

/// A NaN becomes `low`.
HWY_INLINE Vec within(Vec x, Vec low, Vec high) { return hn::Min(hn::MaxNumber(x, low), high); }

/// Writes the codes of `count` numbers, of which number_at(index, Whole or Tail) gives a vector.
template <class NumberAt>
HWY_INLINE void write_codes(size_t count, const CodeRange range, uint8_t* out, NumberAt number_at) {
  const Vec high = splat_integer(range.most - range.zero);
  size_t done = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Packing four vectors at once takes a third of the shuffles, and saturates what is too low.
  const hn::Repartition<int16_t, Floats> halves;
  for (; done + 4 * lanes() <= count; done += 4 * lanes()) {
    const auto part = [&](size_t index) HWY_ATTR {
      return nearest(at_most(number_at(done + index * lanes(), Whole()), high)).raw;
    };
    const auto shifted = [&](auto raw) HWY_ATTR {
      return hn::SaturatedAdd(hn::Vec<decltype(halves)>{raw},
                              hn::Set(halves, static_cast<int16_t>(range.zero)))
          .raw;
    };
#if HWY_TARGET == HWY_AVX2
    HWY_ALIGN static constexpr int32_t kOrder[]{0, 4, 1, 5, 2, 6, 3, 7};
    const Ints packed{_mm256_packus_epi16(shifted(_mm256_packs_epi32(part(0), part(1))),
                                          shifted(_mm256_packs_epi32(part(2), part(3))))};
#else
    HWY_ALIGN static constexpr int32_t kOrder[]{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const Ints packed{_mm512_packus_epi16(shifted(_mm512_packs_epi32(part(0), part(1))),
                                          shifted(_mm512_packs_epi32(part(2), part(3))))};
#endif
    const auto codes =
        hn::BitCast(Bytes(), hn::TableLookupLanes(packed, hn::SetTableIndices(Words(), kOrder)));
    hn::StoreU(hn::Max(codes, hn::Set(Bytes(), static_cast<uint8_t>(range.least))), Bytes(), out + done);
  }
#endif
  for_each_vector(count - done, [&](size_t index, auto io) HWY_ATTR {
    const Vec number = within(number_at(done + index, io), splat_integer(range.least - range.zero), high);
    const Ints code = hn::Add(nearest(number), hn::Set(Words(), range.zero));
    const auto codes = hn::TruncateTo(Codes(), hn::BitCast(hn::RebindToUnsigned<Words>(), code));
    if constexpr (std::is_same_v<decltype(io), Whole>)
      hn::StoreU(codes, Codes(), out + done + index);
    else
      hn::StoreN(codes, Codes(), out + done + index, io.size());
  });
}

template <class Io>
HWY_INLINE Vec real_at(const SumStrip& strip, int64_t row, size_t column, Io io) {
  return hn::MulAdd(real_of(load_sums(strip.sums + row * kStripColumns + column, io)),
                    io.load(strip.factors + column), io.load(strip.offsets + column));
}

/// `first` has lost its zero point already.
template <class Io>
HWY_INLINE Vec weighted_sum(const CodeSum& sum, Vec first, const uint8_t* second, Io io) {
  const Vec other = real_of(hn::Sub(load_codes(second, io), hn::Set(Words(), sum.zeros[1])));
  return hn::MulAdd(first, splat(sum.factors[0]), hn::Mul(other, splat(sum.factors[1])));
}

/// Calls body(columns), with a constant for a whole strip, so that its loop is unrolled.
template <class Body>
HWY_INLINE void with_columns(int64_t columns, Body body) {
  if (columns == kStripColumns)
    body(std::integral_constant<size_t, kStripColumns>());
  else
    body(static_cast<size_t>(columns));
}

}  // namespace

HWY_FLATTEN void finish_reals(const SumStrip& given, const Finish& wanted, float* out) {
  const SumStrip strip = given;
  const Finish finish = wanted;
  with_columns(strip.columns, [&](auto columns) HWY_ATTR {
    for (int64_t row = 0; row < strip.rows; ++row) {
      for_each_vector(columns, [&](size_t column, auto io) HWY_ATTR {
        const size_t offset = row * strip.stride + column;
        Vec real = real_at(strip, row, column, io);
        if (finish.bias) real = hn::Add(real, io.load(finish.bias + column));
        if (finish.residual) real = hn::Add(real, io.load(finish.residual + offset));
        io.store(clamp(real, finish.low, finish.high), out + offset);
      });
    }
  });
}

HWY_FLATTEN void finish_codes(const SumStrip& given, const CodeRange& wanted, uint8_t* out) {
  const SumStrip strip = given;
  const CodeRange range = wanted;
  with_columns(strip.columns, [&](auto columns) HWY_ATTR {
    for (int64_t row = 0; row < strip.rows; ++row) {
      write_codes(columns, range, out + row * strip.stride,
                  [&](size_t column, auto io) HWY_ATTR { return real_at(strip, row, column, io); });
    }
  });
}

HWY_FLATTEN void finish_added_codes(const SumStrip& given, const CodeRange& range, const CodeSum& wanted,
                                    const uint8_t* addend, uint8_t* out) {
  const SumStrip strip = given;
  const CodeSum sum = wanted;
  const Vec low = splat_integer(range.least - range.zero);
  const Vec high = splat_integer(range.most - range.zero);
  // Adding this leaves no bits for a fraction.
  const Vec rounder = splat(0x1.8p23F);
  const Vec unrounder = hn::Add(rounder, splat_integer(sum.zeros[0] - range.zero));
  with_columns(strip.columns, [&](auto columns) HWY_ATTR {
    for (int64_t row = 0; row < strip.rows; ++row) {
      write_codes(columns, sum.range, out + row * strip.stride, [&](size_t column, auto io) HWY_ATTR {
        const Vec first = hn::Add(at_most(at_least(real_at(strip, row, column, io), low), high), rounder);
        return weighted_sum(sum, hn::Sub(first, unrounder), addend + row * strip.stride + column, io);
      });
    }
  });
}

void subtract_zeros(int32_t* sums, std::span<const int32_t> row_sums, const int32_t* zeros) {
  for (const int32_t row_sum : row_sums) {
    for (size_t column = 0; column < kStripColumns; column += lanes()) {
      const Ints excess = hn::Mul(hn::Set(Words(), row_sum), hn::LoadU(Words(), zeros + column));
      hn::StoreU(hn::Sub(hn::LoadU(Words(), sums + column), excess), Words(), sums + column);
    }
    sums += kStripColumns;
  }
}

HWY_FLATTEN void add_runs(const uint8_t* first, const uint8_t* second, size_t count, const CodeSum& wanted,
                          uint8_t* out) {
  const CodeSum sum = wanted;
  write_codes(count, sum.range, out, [&](size_t index, auto io) HWY_ATTR {
    const Ints code = hn::Sub(load_codes(first + index, io), hn::Set(Words(), sum.zeros[0]));
    return weighted_sum(sum, real_of(code), second + index, io);
  });
}

HWY_FLATTEN void quantize_run(const Stream reals, size_t count, float scale, int32_t zero, uint8_t* out) {
  const Vec divisor = splat(scale);
  if (!HWY_NATIVE_FMA || !(scale > 1e-20F && scale < 1e20F)) {
    return write_codes(count, {zero}, out, [&](size_t index, auto io) HWY_ATTR {
      return hn::Div(io.load(reals.at<float>(index)), divisor);
    });
  }
  // One correction by the exact remainder gives the bits of a division, in a third of its time.
  const Vec inverse = splat(1 / scale);
  write_codes(count, {zero}, out, [&](size_t index, auto io) HWY_ATTR {
    const Vec x = at_most(io.load(reals.at<float>(index)), splat(512 * scale));
    const Vec rough = hn::Mul(x, inverse);
    return hn::MulAdd(hn::NegMulAdd(rough, divisor, x), inverse, rough);
  });
}

HWY_FLATTEN void find_range(const float* reals, size_t count, std::array<float, 2>& range) {
  Vec low = splat(0), other_low = low, high = low, other_high = low;
  const auto widen = [](Vec x, Vec& least, Vec& most) HWY_ATTR {
    least = at_most(least, x);
    most = at_least(most, x);
  };
  const auto numbers = [](Vec x) HWY_ATTR { return hn::IfThenZeroElse(hn::IsNaN(x), x); };
  size_t done = 0;
  for (; done + 2 * lanes() <= count; done += 2 * lanes()) {
    widen(numbers(Whole::load(reals + done)), low, high);
    widen(numbers(Whole::load(reals + done + lanes())), other_low, other_high);
  }
  for_each_vector(count - done, [&](size_t index, auto io)
                                    HWY_ATTR { widen(numbers(io.load(reals + done + index)), low, high); });
  range = {hn::ReduceMin(Floats(), hn::Min(low, other_low)),
           hn::ReduceMax(Floats(), hn::Max(high, other_high))};
}

void quantize_map(const MapArguments& a) {
  quantize_run(a.in[0], a.count, a.parameters[0], static_cast<int32_t>(a.parameters[1]),
               static_cast<uint8_t*>(a.out));
}

void dequantize_map(const MapArguments& arguments) {
  const MapArguments a = arguments;
  for_each_vector(a.count, [&](size_t index, auto io) HWY_ATTR {
    const Vec code = real_of(load_codes(a.in[0].at<uint8_t>(index), io));
    io.store(hn::Mul(hn::Sub(code, splat(a.parameters[1])), splat(a.parameters[0])),
             static_cast<float*>(a.out) + index);
  });
}

/// Calls body(index, count) for each vector of bytes.
template <class Body>
HWY_INLINE void for_each_byte_vector(size_t count, Body body) {
  const size_t step = hn::Lanes(Bytes());
  size_t index = 0;
  for (; index + step <= count; index += step) body(index, step);
  if (index < count) body(index, count - index);
}

HWY_FLATTEN void flip_map(const MapArguments& arguments) {
  const MapArguments a = arguments;
  for_each_byte_vector(a.count, [&](size_t index, size_t count) HWY_ATTR {
    const auto codes = hn::LoadN(Bytes(), a.in[0].at<uint8_t>(index), count);
    hn::StoreN(hn::Xor(codes, hn::Set(Bytes(), 0x80)), Bytes(), static_cast<uint8_t*>(a.out) + index, count);
  });
}

MapFunction code_map(std::string_view name) {
  return name == "Quantize" ? quantize_map : name == "Dequantize" ? dequantize_map : flip_map;
}

HWY_FLATTEN void sum_each_run(const uint8_t* codes, int64_t count, int64_t length, int32_t* sums) {
  const hn::Repartition<uint64_t, Floats> totals;
  for (int64_t run = 0; run < count; ++run, codes += length) {
    auto total = hn::Zero(totals);
    for_each_byte_vector(length, [&](size_t index, size_t size) HWY_ATTR {
      total = hn::Add(total, hn::SumsOf8(hn::LoadN(Bytes(), codes + index, size)));
    });
    sums[run] = static_cast<int32_t>(hn::ReduceSum(totals, total));
  }
}

HWY_FLATTEN void greatest_of(std::span<const uint8_t* const> pixels, int64_t count, uint8_t* out) {
  for_each_byte_vector(count, [&](size_t index, size_t size) HWY_ATTR {
    auto most = hn::Zero(Bytes());
    for (const uint8_t* pixel : pixels) most = hn::Max(most, hn::LoadN(Bytes(), pixel + index, size));
    hn::StoreN(most, Bytes(), out + index, size);
  });
}

HWY_FLATTEN void sum_of(std::span<const uint8_t* const> pixels, int64_t offset, int64_t count, int32_t zero,
                        int32_t* sums) {
  for_each_vector(count, [&](size_t index, auto io) HWY_ATTR {
    Ints total = hn::Set(Words(), static_cast<int32_t>(-zero * std::ssize(pixels)));
    for (const uint8_t* pixel : pixels) total = hn::Add(total, load_codes(pixel + offset + index, io));
    hn::StoreN(total, Words(), sums + index, io.size());
  });
}

HWY_FLATTEN void interleave_line(const QuadLine& line) {
  const std::array rows = line.rows;
  const int64_t pixels = line.pixels;
  for_each_byte_vector(line.channels, [&](size_t channel, size_t count) HWY_ATTR {
    auto* out = reinterpret_cast<uint8_t*>(line.quads + channel);
    const auto interleave = [&](auto bytes, auto load) HWY_ATTR {
      for (int64_t pixel = 0; pixel < pixels; ++pixel, out += 4 * kStripColumns) {
        const auto row = [&](size_t index) HWY_ATTR {
          return load(bytes, rows[index].codes + pixel * rows[index].step + channel);
        };
        hn::StoreInterleaved4(row(0), row(1), row(2), row(3), bytes, out);
      }
    };
    const auto whole = [](auto bytes, const uint8_t* from) HWY_ATTR { return hn::LoadU(bytes, from); };
    if (count == hn::Lanes(Bytes()))
      interleave(Bytes(), whole);
    else if (2 * count == hn::Lanes(Bytes()))
      interleave(hn::Half<Bytes>(), whole);
    else
      interleave(Bytes(),
                 [&](auto bytes, const uint8_t* from) HWY_ATTR { return hn::LoadN(bytes, from, count); });
  });
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(finish_reals);
HWY_EXPORT(finish_codes);
HWY_EXPORT(finish_added_codes);
HWY_EXPORT(subtract_zeros);
HWY_EXPORT(add_runs);
HWY_EXPORT(quantize_run);
HWY_EXPORT(find_range);
HWY_EXPORT(code_map);
HWY_EXPORT(sum_each_run);
HWY_EXPORT(greatest_of);
HWY_EXPORT(sum_of);
HWY_EXPORT(interleave_line);

void store_reals(const SumStrip& strip, const Finish& finish, float* out) {
  HWY_DYNAMIC_DISPATCH(finish_reals)(strip, finish, out);
}

void store_codes(const SumStrip& strip, const CodeRange& range, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(finish_codes)(strip, range, out);
}

void store_added_codes(const SumStrip& strip, const CodeRange& range, const CodeSum& sum,
                       const uint8_t* addend, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(finish_added_codes)(strip, range, sum, addend, out);
}

void subtract_weight_zeros(int32_t* sums, std::span<const int32_t> row_sums, const int32_t* zeros) {
  HWY_DYNAMIC_DISPATCH(subtract_zeros)(sums, row_sums, zeros);
}

void add_codes(const uint8_t* first, const uint8_t* second, size_t count, const CodeSum& sum, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(add_runs)(first, second, count, sum, out);
}

void quantize(const float* reals, size_t count, float scale, int32_t zero, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(quantize_run)({reals}, count, scale, zero, out);
}

std::array<float, 2> range_with_zero(const float* reals, size_t count) {
  std::array<float, 2> range{};
  HWY_DYNAMIC_DISPATCH(find_range)(reals, count, range);
  return range;
}

MapFunction find_code_map(std::string_view name) { return HWY_DYNAMIC_DISPATCH(code_map)(name); }

void sum_runs(const uint8_t* codes, int64_t count, int64_t length, int32_t* sums) {
  HWY_DYNAMIC_DISPATCH(sum_each_run)(codes, count, length, sums);
}

void greatest_codes(std::span<const uint8_t* const> pixels, int64_t count, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(greatest_of)(pixels, count, out);
}

void sum_codes(std::span<const uint8_t* const> pixels, int64_t offset, int64_t count, int32_t zero,
               int32_t* sums) {
  HWY_DYNAMIC_DISPATCH(sum_of)(pixels, offset, count, zero, sums);
}

void interleave_rows(const QuadLine& line) { HWY_DYNAMIC_DISPATCH(interleave_line)(line); }

}  // namespace skewline::cpu
#endif
