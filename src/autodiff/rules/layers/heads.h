#pragma once

#include "autodiff/terms.h"

// What attention and rotary embeddings share. Heads are tensors of [batch, heads, positions, width].
namespace skewline::train {

/// From [batch, positions, heads × width]. `count` is a list of one.
Term split_heads(Term x, Term count);
Term merge_heads(Term heads);

struct Rotation {
  /// Of [batch or 1, positions, pairs]. Past so many pairs, a head is left as it is.
  Term cosines;
  Term sines;
  /// Whether a pair are neighbours, or half the rotated width apart.
  bool is_interleaved = false;

  Term operator()(Term heads) const;
};

/// From tables with a row for each position.
Rotation rotation_at(Term places, Term cosines, Term sines, bool is_interleaved);

}  // namespace skewline::train
