#pragma once

#include <optional>

#include "rewrite/rule.h"

// What the families of equivalences are written with.
namespace skewline {

/// Rules for one meaning that several operators spell. Each reads any of `types` and writes one spelling, so
/// every spelling leads to every other.
template <class Meaning>
RuleSet spellings(const std::string& name, const std::vector<std::string_view>& types,
                  std::optional<Meaning> (*read)(const Node&, Builder&),
                  std::initializer_list<Replacement (*)(const Meaning&, Builder&)> writers) {
  RuleSet rules;
  for (const auto write : writers) {
    rules.push_back(Rule(name, "").on(types).replace([=](Node& node, Builder& b) {
      const std::optional<Meaning> meaning = read(node, b);
      return meaning ? write(*meaning, b) : Replacement();
    }));
  }
  return rules;
}

/// A rule with no way back.
Rule spell_out(std::string_view type, Replacement (*rewrite)(Node&, Builder&));

/// `x` under another shape. Where no operator can say so with constants, the node is one that no device has,
/// and only the view after it can make it go.
Value* view(Value* x, const Shape& shape, Builder& b);
bool is_view(const Node& node);

/// `x` itself if the order moves no axis.
Value* transposed(Value* x, const Ints& order, Builder& b);

/// Of any floating-point type.
Value* float_tensor(DType dtype, Sizes shape, const std::vector<double>& numbers, Builder& b);
inline Value* float_scalar(DType dtype, double number, Builder& b) {
  return float_tensor(dtype, {}, {number}, b);
}

/// Whether it is a constant, or a few steps from constants alone.
bool is_weight(const Value* value);

// The families, each in the file of its name.
RuleSet arithmetic_spellings();
RuleSet arithmetic_recognitions();
RuleSet movement_spellings();
RuleSet reduction_spellings();
RuleSet layer_spellings();
RuleSet convolution_spellings();
RuleSet piece_spellings();
RuleSet rank_spellings();
RuleSet matrix_spellings();

}  // namespace skewline
