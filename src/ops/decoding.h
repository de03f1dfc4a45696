#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace skewline {

/// The inputs of GroupQueryAttention.
struct AttentionSlot {
  static constexpr size_t kQuery = 0;
  static constexpr size_t kKey = 1;
  static constexpr size_t kValue = 2;
  static constexpr size_t kPastKey = 3;
  static constexpr size_t kPastValue = 4;
  static constexpr size_t kLengths = 5;
  static constexpr size_t kTotalLength = 6;
  static constexpr size_t kCosines = 7;
  static constexpr size_t kSines = 8;
  static constexpr size_t kPositions = 9;
  static constexpr size_t kBias = 10;
  static constexpr size_t kSinks = 11;
  static constexpr size_t kKeyScale = 12;
  static constexpr size_t kValueScale = 13;
  static constexpr size_t kQueryNorm = 14;
  static constexpr size_t kKeyNorm = 15;
  static constexpr size_t kCount = 16;
  /// Where `kCachedAttention` has its page table.
  static constexpr size_t kPageTable = kPastKey;
};

/// GroupQueryAttention for the new tokens of several sequences, laid end to end as one. It appends their keys
/// and values to its `layer` of the store that its attribute `pages` is a handle on, and gives only the
/// attention.
///
/// In place of the past, the lengths, the positions and the bias it reads a page table of int32. That has,
/// for each sequence, the number of new tokens, the number of earlier ones, and the pages that hold them all.
/// What follows the last sequence is ignored, so the table's shape need not change as the sequences grow.
inline constexpr std::string_view kCachedAttention = "skewline.CachedAttention";

/// Attention to the keys and values of a past and of new tokens, which it also gives joined. Its inputs and
/// results are those of GroupQueryAttention, without the lengths. Only the bias hides a key. With
/// `spares_blind`, a query whose weights are not numbers gets zeros.
inline constexpr std::string_view kJoinedAttention = "skewline.JoinedAttention";

/// A page holds the keys and values of so many consecutive positions.
inline constexpr int64_t kPagePositions = 32;

}  // namespace skewline
