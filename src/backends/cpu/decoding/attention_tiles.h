#pragma once

#include "backends/cpu/decoding/page_store.h"

// Attention goes over the keys in *spans* at fixed positions. Each gives a partial result, and those are
// merged in order. So a query's bits depend neither on the other queries nor on which thread did which span.
namespace skewline::cpu {

inline constexpr int64_t kSpanPages = 4;
inline constexpr int64_t kSpanKeys = kSpanPages * kPagePositions;

/// What one query sees of its sequence.
struct Sight {
  int64_t first;
  int64_t end;
  /// By position. May be null.
  const float* bias;
};

/// A partial result is the weighted sum of the values, then the largest score, and then the sum of the
/// weights, which are relative to that score.
inline int64_t partial_floats(const PageLayout& layout) { return layout.value_stride() + 16; }

/// Queries that share one head of keys, against one span.
struct AttentionSpan {
  PageLayout layout;
  int64_t head;
  /// All those of the sequence.
  std::span<float* const> pages;
  /// The position at which the span starts.
  int64_t start;
  /// Dense, and scaled already.
  const float* queries;
  /// For each query, with the latest last.
  std::span<const Sight> sights;
  /// 0 for none.
  float softcap;
  /// Room for kSpanKeys floats for each query.
  float* scores;
  float* partials;
};
void attend_span(const AttentionSpan& job);

/// Merges `count` partial results into as many totals of the same form.
void merge_partials(const PageLayout& layout, int64_t count, const float* partials, float* totals);

/// Turns pairs of a head's elements by the angles whose cosines and sines are given, perhaps unaligned. A
/// pair is two neighbours, or else an element and the one `pairs` after it.
void rotate_pairs(const std::byte* cosines, const std::byte* sines, int64_t pairs, bool are_neighbours,
                  float* head);

}  // namespace skewline::cpu
