#pragma once

#include "compiler/signature.h"

namespace skewline {

/// The named sizes that can have only one value, since an output that is declared with one has a constant
/// there. Exporters name the width of a cache's heads, which no request can choose.
NamedSizes forced_sizes(const Graph& graph);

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
