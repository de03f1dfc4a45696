// The microkernel of AVX2, and of AVX-512 without VNNI. See PairRun for how it stays exact.

#include <cstring>
#include <utility>

#include "backends/cpu/vector/integer/integer_tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/integer/pair_tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Words = hn::ScalableTag<int32_t>;
using Halves = hn::Repartition<int16_t, Words>;
using Quads = hn::Vec<Words>;
using Raw = decltype(Quads::raw);
using Kind = PairRun::Kind;
constexpr int64_t kLanes = hn::MaxLanes(Words());
constexpr int64_t kVectorBytes = 4 * kLanes;
constexpr int64_t kWindowBytes = PairRun::kWindowBytes;
constexpr int64_t kRunBytes = 4 * PairRun::kMostQuads;
constexpr int kTileRows = 6;
constexpr int kPanelVectors = 2;

HWY_INLINE Quads ones() { return hn::Set(Words(), 0x10001); }
HWY_INLINE Quads load(const void* from) { return hn::Load(Words(), static_cast<const int32_t*>(from)); }

HWY_INLINE Quads broadcast(const uint8_t* codes) {
  int32_t quad;
  std::memcpy(&quad, codes, sizeof(quad));
  return hn::Set(Words(), quad);
}

HWY_INLINE Quads widened(Quads halves, Quads factor = ones()) {
  return hn::WidenMulPairwiseAdd(Words(), hn::BitCast(Halves(), halves), hn::BitCast(Halves(), factor));
}

// These are in assembly, since a tile needs every register, and GCC would spill the sums to load ahead.
HWY_INLINE void add_in_16_bits(Quads& sum, Quads codes, Quads weights) {
  Quads pairs;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
               : "+v"(sum.raw), "=&v"(pairs.raw)
               : "v"(codes.raw), "v"(weights.raw));
}

HWY_INLINE void start_in_16_bits(Quads& sum, Quads codes, Quads weights, Quads offsets) {
  asm volatile("vpmaddubsw %2, %1, %0\n\tvpaddw %3, %0, %0"
               : "=&v"(sum.raw)
               : "v"(codes.raw), "v"(weights.raw), "v"(offsets.raw));
}

HWY_INLINE void add_in_32_bits(Quads& sum, Quads codes, const int8_t* weights) {
  Quads pairs;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(pairs.raw)
               : "v"(codes.raw), "m"(*reinterpret_cast<const Raw*>(weights)), "v"(ones().raw));
}

HWY_INLINE void add_halves(Quads& sum, Quads codes, Quads weights) {
  Quads pairs;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(pairs.raw)
               : "v"(codes.raw), "v"(weights.raw));
}

/// One run of a panel, for the rows that are left.
struct RunJob {
  std::span<const uint8_t* const> rows;
  /// These count bytes of a row.
  int64_t start;
  int64_t length;
  int64_t span;
  const int8_t* panel;
  const uint8_t* orders;
  const int16_t* offsets;
  /// Null unless it is the first run.
  const int32_t* initial;
  int32_t* sums;
  const int8_t* upcoming;
  /// For each window.
  int64_t fetch_step;
};

/// Where a tile is in a run, and in what it fetches.
struct Cursor {
  int64_t offset;
  const int8_t* panel;
  const int8_t* upcoming;
  int64_t fetch_step;
};

template <int kRows, int kVectors>
struct Tile {
  using Rows = const uint8_t* [kRows];
  static constexpr int64_t kStep = kVectors * kVectorBytes;

  template <class Visit>
  HWY_INLINE void for_each_sum(Visit visit) {
    HWY_UNROLL(12)
    for (int index = 0; index < kRows * kVectors; ++index)
      visit(sums[index / kVectors][index % kVectors], index / kVectors, index % kVectors);
  }

  /// Calls add(offset, panel, is_first) for each quad of the next window.
  template <class Add>
  static HWY_INLINE void add_window(Cursor& at, Add add) {
    __builtin_prefetch(at.upcoming += at.fetch_step, 0, 2);
    HWY_UNROLL(4)
    for (int64_t quad = 0; quad < PairRun::kWindowQuads; ++quad)
      add(at.offset + 4 * quad, at.panel + quad * kStep, quad == 0);
    at.offset += kWindowBytes;
    at.panel += PairRun::kWindowQuads * kStep;
    // Otherwise GCC works out anew after each loop where these have got to, which takes as long as a quad.
    asm("" : "+r"(at.offset), "+r"(at.panel), "+r"(at.upcoming));
  }

  HWY_INLINE void sum_span(const Rows& rows, Cursor& at, int64_t span, const int16_t* offsets) {
    // The other rows start from the last one's offsets, which saves a move for each sum.
    HWY_UNROLL(2)
    for (int vector = 0; vector < kVectors; ++vector)
      sums[kRows - 1][vector] = load(offsets + 2 * kLanes * vector);
    const auto add = [&](int64_t offset, const int8_t* panel, bool starts) HWY_ATTR {
      Quads weights[kVectors];
      HWY_UNROLL(2)
      for (int vector = 0; vector < kVectors; ++vector) weights[vector] = load(panel + vector * kVectorBytes);
      HWY_UNROLL(6)
      for (int row = 0; row < kRows; ++row) {
        const Quads codes = broadcast(rows[row] + offset);
        HWY_UNROLL(2)
        for (int vector = 0; vector < kVectors; ++vector) {
          starts&& row + 1 < kRows
              ? start_in_16_bits(sums[row][vector], codes, weights[vector], sums[kRows - 1][vector])
              : add_in_16_bits(sums[row][vector], codes, weights[vector]);
        }
      }
    };
    add_window(at, add);
    while ((span -= kWindowBytes) > 0)
      add_window(at, [&](int64_t offset, const int8_t* panel, bool) HWY_ATTR { add(offset, panel, false); });
    // Loads bound a short span, so the ones must not be read from memory for each sum.
    Quads factor = ones();
    asm volatile("" : "+v"(factor.raw));
    for_each_sum([&](Quads& sum, int, int) HWY_ATTR { sum = widened(sum, factor); });
  }

  /// `codes_of` gives the codes of a row.
  template <class CodesOf>
  HWY_INLINE void add_quad(const int8_t* panel, CodesOf codes_of) {
    HWY_UNROLL(6)
    for (int row = 0; row < kRows; ++row) {
      const Quads codes = codes_of(row);
      HWY_UNROLL(2)
      for (int vector = 0; vector < kVectors; ++vector)
        add_in_32_bits(sums[row][vector], codes, panel + vector * kVectorBytes);
    }
  }

  HWY_INLINE void add_pairs(const Rows& rows, Cursor& at, int64_t end) {
    const auto add = [&](int64_t offset, const int8_t* panel, bool = false) HWY_ATTR {
      add_quad(panel, [&](int row) HWY_ATTR { return broadcast(rows[row] + offset); });
    };
    while (at.offset + kWindowBytes <= end) add_window(at, add);
    for (; at.offset < end; at.offset += 4, at.panel += kStep) add(at.offset, at.panel);
  }

  /// The rows hold their even codes in 16 bits each, and their odd ones kRunBytes further on.
  HWY_INLINE void add_widened(const Rows& rows, Cursor& at, int64_t end) {
    for (; at.offset < end; at.offset += 4, at.panel += kStep) {
      HWY_UNROLL(2)
      for (int odd = 0; odd < 2; ++odd) {
        Quads weights[kVectors];
        HWY_UNROLL(2)
        for (int vector = 0; vector < kVectors; ++vector) {
          // Reading from one byte earlier makes the even bytes high ones. A panel never starts its memory.
          const auto pairs = hn::BitCast(Halves(), hn::LoadU(hn::Repartition<int8_t, Words>(),
                                                             at.panel + vector * kVectorBytes + odd - 1));
          weights[vector] = hn::BitCast(Words(), hn::ShiftRight<8>(pairs));
        }
        HWY_UNROLL(6)
        for (int row = 0; row < kRows; ++row) {
          const Quads codes = broadcast(rows[row] + at.offset + odd * kRunBytes);
          HWY_UNROLL(2)
          for (int vector = 0; vector < kVectors; ++vector)
            add_halves(sums[row][vector], codes, weights[vector]);
        }
      }
    }
  }

  HWY_INLINE void clear() {
    for_each_sum([](Quads& sum, int, int) HWY_ATTR { sum = hn::Zero(Words()); });
  }

  /// Adds the sums to those in `out`, or to `initial` unless that is null.
  HWY_INLINE void flush(const int32_t* initial, int32_t* out) {
    const auto add = [&](const int32_t* earlier, int64_t stride) HWY_ATTR {
      for_each_sum([&](Quads& sum, int row, int vector) HWY_ATTR {
        hn::StoreU(hn::Add(sum, hn::LoadU(Words(), earlier + row * stride + vector * kLanes)), Words(),
                   out + row * kStripColumns + vector * kLanes);
      });
    };
    HWY_UNLIKELY(initial) ? add(initial, 0) : add(out, kStripColumns);
  }

  Quads sums[kRows][kVectors];
};

template <int kRows>
using RowCopies = uint8_t[kRows][2 * kRunBytes];

/// Copies the codes of a run as `add_widened` reads them, and points `rows` to the copies.
template <int kRows>
HWY_INLINE void widen_rows(const uint8_t* (&rows)[kRows], int64_t length, RowCopies<kRows>& copies) {
  const auto widen = [&](int64_t first, auto read) HWY_ATTR {
    HWY_UNROLL(6)
    for (int row = 0; row < kRows; ++row) {
      const Quads codes = read(rows[row] + first);
      const Quads mask = hn::Set(Words(), 0x00ff00ff);
      auto* to = reinterpret_cast<int32_t*>(copies[row] + first);
      hn::Store(hn::And(codes, mask), Words(), to);
      hn::Store(hn::And(hn::ShiftRight<8>(codes), mask), Words(), to + kRunBytes / 4);
    }
  };
  const hn::Repartition<uint8_t, Words> bytes;
  int64_t done = 0;
  for (; done + kVectorBytes <= length; done += kVectorBytes)
    widen(done, [&](const uint8_t* from) HWY_ATTR { return hn::BitCast(Words(), hn::LoadU(bytes, from)); });
  if (done < length)
    widen(done, [&](const uint8_t* from)
                    HWY_ATTR { return hn::BitCast(Words(), hn::LoadN(bytes, from, length - done)); });
  HWY_UNROLL(6)
  for (int row = 0; row < kRows; ++row) rows[row] = copies[row];
}

/// Copies the codes of a run in the order of its weights, and points `rows` to the copies.
template <int kRows>
HWY_INLINE void shuffle_rows(const uint8_t* (&rows)[kRows], const uint8_t* orders, int64_t length,
                             RowCopies<kRows>& copies) {
  const auto shuffle = [&](auto bytes, int64_t first) HWY_ATTR {
    const hn::Repartition<uint16_t, decltype(bytes)> pairs;
    const auto nibbles = hn::PromoteTo(pairs, hn::LoadU(hn::Half<decltype(bytes)>(), orders + first / 2));
    const auto order =
        hn::BitCast(bytes, hn::And(hn::Or(nibbles, hn::ShiftLeft<4>(nibbles)), hn::Set(pairs, 0x0f0f)));
    HWY_UNROLL(6)
    for (int row = 0; row < kRows; ++row)
      hn::Store(hn::TableLookupBytes(hn::LoadU(bytes, rows[row] + first), order), bytes, copies[row] + first);
  };
  int64_t done = 0;
  for (; done + 2 * kWindowBytes <= length; done += 2 * kWindowBytes)
    shuffle(hn::FixedTag<uint8_t, 2 * kWindowBytes>(), done);
  if (done < length) shuffle(hn::FixedTag<uint8_t, kWindowBytes>(), done);
  HWY_UNROLL(6)
  for (int row = 0; row < kRows; ++row) rows[row] = copies[row];
}

/// Does as many whole tiles as there are, and takes their rows off the job. With `kIsShort`, a span is a
/// window.
template <Kind kKind, bool kIsShort, int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void add_tiles(RunJob& job) {
  for (; job.rows.size() >= kRows; job.rows = job.rows.subspan(kRows), job.sums += kRows * kStripColumns) {
    const uint8_t* rows[kRows];
    HWY_UNROLL(6)
    for (int row = 0; row < kRows; ++row) rows[row] = job.rows[row] + job.start;
    Cursor at{0, job.panel, job.upcoming, job.fetch_step};
    const int64_t length = job.length;
    int32_t* sums = job.sums;
    Tile<kRows, kVectors> tile;
    if constexpr (kKind == Kind::Narrow) {
      const int16_t* offsets = job.offsets;
      for (const int32_t* initial = job.initial; at.offset < length; initial = nullptr) {
        tile.sum_span(rows, at, kIsShort ? kWindowBytes : job.span, offsets);
        tile.flush(initial, sums);
        offsets += 2 * kLanes * kVectors;
      }
    } else {
      HWY_ALIGN RowCopies<kRows> copies;
      if constexpr (kKind == Kind::Shuffled) shuffle_rows(rows, job.orders, length, copies);
      if constexpr (kKind == Kind::Widened) widen_rows(rows, length, copies);
      tile.clear();
      if constexpr (kKind == Kind::Widened)
        tile.add_widened(rows, at, length);
      else
        tile.add_pairs(rows, at, length);
      tile.flush(job.initial, sums);
    }
    job.upcoming = at.upcoming;
  }
}

template <int kVectors, Kind kKind, bool kIsShort = false>
void add_run(RunJob& job) {
  if (job.rows.size() >= kTileRows) add_tiles<kKind, kIsShort, kTileRows, kVectors>(job);
  if (job.rows.size() >= 2) add_tiles<kKind, false, 2, kVectors>(job);
  if (!job.rows.empty()) add_tiles<kKind, false, 1, kVectors>(job);
}

template <int kVectors = kPanelVectors>
void multiply(const IntegerTiles& job) {
  if constexpr (kVectors > 1) {
    if (job.vectors < kVectors) return multiply<kVectors - 1>(job);
  }
  RunJob next{job.rows,
              0,
              0,
              0,
              job.panel,
              job.orders,
              job.offsets,
              job.initial,
              job.sums,
              job.upcoming ? job.upcoming : job.panel,
              job.fetch_step * PairRun::kWindowQuads};
  // With no depth, the sums are the initial ones.
  if (job.segments.empty() || job.quads == 0) return add_run<kVectors, Kind::Pairs>(next);
  const PairRun* run = job.runs;
  for (const int64_t segment : job.segments) {
    for (next.start = segment; next.start < segment + 4 * job.quads; next.start += next.length, ++run) {
      next.length = int64_t{4} * run->quads;
      next.span = int64_t{4} * run->span_quads;
      if (run->kind == Kind::Narrow && next.offsets) {
        next.span == kWindowBytes ? add_run<kVectors, Kind::Narrow, true>(next)
                                  : add_run<kVectors, Kind::Narrow>(next);
        next.offsets += 2 * kLanes * kVectors * (run->quads / run->span_quads);
      } else if (run->kind == Kind::Shuffled) {
        add_run<kVectors, Kind::Shuffled>(next);
        next.orders += next.length / 2;
      } else {
        run->kind == Kind::Widened ? add_run<kVectors, Kind::Widened>(next)
                                   : add_run<kVectors, Kind::Pairs>(next);
      }
      next.rows = job.rows;
      next.panel += kVectorBytes * kVectors * run->quads;
      next.initial = nullptr;
      next.sums = job.sums;
    }
  }
}

void centre(const IntegerTiles& job, int16_t* offsets, int32_t* initial) {
  const Quads middle = hn::BitCast(Words(), hn::Set(hn::Repartition<uint8_t, Words>(), 128));
  const int64_t vectors = job.vectors;
  const int64_t step = vectors * kVectorBytes;
  const int8_t* end = job.panel + std::ssize(job.segments) * job.quads * step;
  const PairRun* next = job.runs;
  for (const int8_t* panel = job.panel; panel < end;) {
    const PairRun run = *next++;
    const int8_t* weights = std::exchange(panel, panel + run.quads * step);
    for (; run.kind == Kind::Narrow && weights < panel; weights += run.span_quads * step) {
      for (int64_t vector = 0; vector < vectors; ++vector, offsets += 2 * kLanes) {
        Quads sum = hn::Zero(Words());
        for (int64_t window = 0; window < run.span_quads; window += PairRun::kWindowQuads) {
          HWY_UNROLL(4)
          for (int64_t quad = 0; quad < PairRun::kWindowQuads; ++quad)
            add_in_16_bits(sum, middle, load(weights + (window + quad) * step + vector * kVectorBytes));
        }
        hn::Store(hn::Neg(hn::BitCast(Halves(), sum)), Halves(), offsets);
        int32_t* totals = initial + vector * kLanes;
        hn::StoreU(hn::Add(hn::LoadU(Words(), totals), widened(sum)), Words(), totals);
      }
    }
  }
}

/// The peak is that of the sequence which other runtimes use, and which saturates.
HWY_FLATTEN void spin(int64_t products) {
  HWY_ALIGN static constexpr int8_t kWeights[kPanelVectors * kVectorBytes]{};
  Tile<kTileRows, kPanelVectors> tile;
  tile.clear();
  for (; products > 0; products -= kVectorBytes * kTileRows * kPanelVectors)
    tile.add_quad(kWeights, [](int) HWY_ATTR { return ones(); });
}

}  // namespace

const IntegerMicrokernel* find_pair_microkernel() {
  static const IntegerMicrokernel kMicrokernel{
      kLanes == 8 ? "AVX2" : "AVX-512", kLanes, kTileRows, kPanelVectors, multiply<>, nullptr, spin, centre};
  return &kMicrokernel;
}
#else
const IntegerMicrokernel* find_pair_microkernel() { return nullptr; }
#endif

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(find_pair_microkernel);

const IntegerMicrokernel* pair_microkernel() { return HWY_DYNAMIC_DISPATCH(find_pair_microkernel)(); }

}  // namespace skewline::cpu
#endif
