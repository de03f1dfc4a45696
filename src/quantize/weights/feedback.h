#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace skewline::quantizer {

/// How the weights of a channel make up for each other's rounding, as in GPTQ (Frantar et al.).
///
/// Errors e in the weights cost e' H e in the result, where H holds the input's second moments. With
/// H = R' D R and R unit upper triangular, that is the sum of D[i] (e[i] + R[i, i + 1:] e[i + 1:])^2. So the
/// weights are rounded from the last position to the first, and each aims at cancelling its term.
struct Feedback {
  /// Positions that are rounded together. In a blocked weight they are one block.
  struct Run {
    int64_t begin;
    int64_t end;
  };

  /// For weights of whose input nothing is known.
  explicit Feedback(int64_t size);
  /// `moments` is the upper triangle of H. The weights that matter most are rounded first, while there are
  /// others to make up for them. With `keeps_blocks`, each block stays together.
  Feedback(std::span<const float> moments, int64_t size, bool keeps_blocks);

  /// The weight at each position.
  std::vector<int64_t> order;
  std::vector<Run> runs;
  /// R by rows, or empty for the identity.
  std::vector<float> factor;
  /// D, and the diagonal of H, by position.
  std::vector<float> costs;
  std::vector<float> powers;
};

}  // namespace skewline::quantizer
