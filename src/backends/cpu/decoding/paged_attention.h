#pragma once

#include "backends/cpu/decoding/attention_tiles.h"
#include "backends/cpu/kernels/kernel.h"

namespace skewline::cpu {

/// The causal attention of GroupQueryAttention and of `kCachedAttention`, over keys and values in pages.
class PagedAttention {
 public:
  /// Throws if the shapes do not fit.
  PagedAttention(const Node& node, const Shapes& shapes);

  struct Sequence {
    /// Its new tokens, among all those of the node.
    int64_t first_token;
    int64_t tokens;
    /// How many came before them.
    int64_t past;
    std::span<float* const> pages;
  };

  const PageLayout& layout() const { return layout_; }

  /// Writes one head of a token's key as it is cached. `place` is the position that it is rotated for.
  void read_key(const Frame& frame, int64_t token, int64_t head, int64_t place, float* key) const;
  const float* value_of(const Frame& frame, int64_t token, int64_t head) const;

  /// Appends the new keys and values to the pages, and computes the result. `places` has one for each token.
  void run(const Frame& frame, std::span<const Sequence> sequences, std::span<const int64_t> places) const;

 private:
  struct Block;
  struct Projection {
    Slot slot;
    int64_t offset;
    int64_t stride;
    Slot norm = kNoSlot;
    float epsilon = 0;
  };

  void read_head(const Frame& frame, const Projection& from, int64_t token, int64_t head, int64_t place,
                 float* out) const;
  void append(const Frame& frame, const Sequence& sequence, std::span<const int64_t> places) const;
  Sight sight_of(const Frame& frame, const Block& block, int64_t row) const;
  void read_queries(const Frame& frame, const Block& block, std::span<const int64_t> places,
                    float* queries) const;
  void start_totals(const Frame& frame, const Block& block, float* totals) const;
  void write_result(const Frame& frame, const Block& block, const float* totals) const;

  int64_t heads_;
  PageLayout layout_;
  /// So many heads of queries share one of keys.
  int64_t group_;
  Projection query_{};
  Projection key_{};
  Projection value_{};
  float scale_;
  float softcap_;
  int64_t window_;
  bool is_smooth_;
  Slot sinks_;
  Slot result_;

  Slot cosines_ = kNoSlot;
  Slot sines_ = kNoSlot;
  /// The positions and the pairs of elements that those tables cover.
  Sizes rotations_{0, 0};
  bool is_interleaved_;

  Slot bias_;
  Sizes bias_strides_;
};

}  // namespace skewline::cpu
