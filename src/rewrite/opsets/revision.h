#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "rewrite/builder.h"

namespace skewline {

/// A node on its way from one opset to another. What the builder adds around it is of the last opset at once.
struct Draft : Operator {
  Draft(const Node& node, Builder& adder);

  const Node& source;
  Builder& builder;
  std::vector<Value*> inputs;
  size_t output_count;
  /// Turns the first result into that of the source, where the two differ.
  std::function<Value*(Value*)> finish{};

  Value* input(size_t slot) const { return slot < inputs.size() ? inputs[slot] : nullptr; }
  /// Null omits it.
  void set_input(size_t slot, Value* value);

  // Each of these throws if it is not known.
  int64_t rank() const;
  /// The input's elements, which it then omits.
  Ints take_integers(size_t slot, std::string_view what);
  float take_float(size_t slot, std::string_view what);
};

/// What an opset changed in some operators, beyond taking more types, more inputs, or an attribute whose
/// default keeps the old meaning. Each direction throws, with the reason, where it cannot keep the meaning.
struct Revision {
  using Adapt = std::function<void(Draft&)>;

  int opset;
  std::vector<std::string_view> types;
  /// Empty where there is nothing to do.
  Adapt up{};
  Adapt down{};
};

/// The newest opset whose changes have been read. Revisions of later ones are refused.
inline constexpr int kNewestReviewedOpset = 27;

// The families, each in the file of its name.
std::vector<Revision> legacy_revisions();
std::vector<Revision> operand_revisions();
std::vector<Revision> meaning_revisions();

}  // namespace skewline
