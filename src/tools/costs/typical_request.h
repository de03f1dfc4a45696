#pragma once

#include "compiler/signature.h"

namespace skewline {

/// The request that a model is cut for, as far as its user has described it.
struct TypicalRequest {
  /// `sample` may be empty. Throws if it does not suit the model, or contradicts a hint. A size that is
  /// `forced` needs no guess.
  TypicalRequest(const Signature& signature, const NamedSizes& hints, const Feed& sample,
                 const NamedSizes& forced = {});

  /// Null if there is none.
  const std::vector<Datum>* given_inputs() const { return inputs ? &*inputs : nullptr; }

  NamedSizes sizes;
  /// The names of the sizes that nobody gave.
  std::vector<std::string> guessed;
  /// The sample, in the order of the model's inputs.
  std::optional<std::vector<Datum>> inputs;
};

}  // namespace skewline
