#pragma once

#include <array>

#include "backends/cpu/decoding/attention_tiles.h"
#include "device/device.h"
#include "ir/graph.h"

namespace skewline::cpu {

/// The attention of GroupQueryAttention, `kCachedAttention` and `kJoinedAttention`, over keys and values in
/// pages.
class PagedAttention {
 public:
  /// Each is by `AttentionSlot`.
  using InputSizes = std::array<Sizes, AttentionSlot::kCount>;
  struct Operands {
    /// Null if omitted. Only the cosines and sines may be unaligned.
    std::array<const void*, AttentionSlot::kCount> inputs;
    float* result;
    Device& device;

    const float* floats(size_t slot) const { return static_cast<const float*>(inputs[slot]); }
  };
  /// The inputs that it reads.
  static constexpr std::array kRead{
      AttentionSlot::kQuery,   AttentionSlot::kKey,       AttentionSlot::kValue,
      AttentionSlot::kCosines, AttentionSlot::kSines,     AttentionSlot::kBias,
      AttentionSlot::kSinks,   AttentionSlot::kQueryNorm, AttentionSlot::kKeyNorm};
  static bool is_table(size_t slot) {
    return slot == AttentionSlot::kCosines || slot == AttentionSlot::kSines;
  }

  /// Inference has accepted the sizes. Throws if those that it does not look at do not fit.
  PagedAttention(const Node& node, const InputSizes& sizes);

  struct Sequence {
    /// Its new tokens, among all those of the node.
    int64_t first_token;
    int64_t tokens;
    /// How many came before them.
    int64_t past;
    std::span<float* const> pages;
  };

  const PageLayout& layout() const { return layout_; }

  /// Appends the new keys and values to the pages, and computes the result. `places` has one for each token.
  void run(const Operands& operands, std::span<const Sequence> sequences,
           std::span<const int64_t> places) const;

 private:
  struct Block;
  struct Projection {
    size_t slot;
    int64_t offset;
    int64_t stride;
  };
  struct Norm {
    size_t slot;
    float epsilon;
  };

  const float* head_of(const Operands& operands, const Projection& from, int64_t token, int64_t head) const;
  /// `place` is the position that it is rotated for.
  void read_head(const Operands& operands, const float* head, const Norm& norm, int64_t place,
                 float* out) const;
  void append(const Operands& operands, const Sequence& sequence, std::span<const int64_t> places) const;
  Sight sight_of(const Operands& operands, const Block& block, int64_t row) const;
  void read_queries(const Operands& operands, const Block& block, std::span<const int64_t> places,
                    float* queries) const;
  void start_totals(const Operands& operands, const Block& block, float* totals) const;
  void write_result(const Operands& operands, const Block& block, const float* totals) const;

  int64_t heads_;
  PageLayout layout_;
  /// So many heads of queries share one of keys.
  int64_t group_;
  Projection query_{};
  Projection key_{};
  Projection value_{};
  Norm query_norm_{};
  Norm key_norm_{};
  float scale_;
  float softcap_;
  int64_t window_;
  bool is_causal_;
  bool is_smooth_;
  bool spares_blind_;

  /// The positions and the pairs of elements that the cosines and sines cover. Empty if nothing is rotated.
  Sizes rotations_;
  bool is_interleaved_;

  /// The last is the number of keys that it covers.
  Sizes bias_strides_;
};

}  // namespace skewline::cpu
