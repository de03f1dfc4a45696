#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "rewrite/builder.h"

namespace skewline {

/// Stands for a value in a pattern. Where it stands twice, the value must be the same.
struct Var {
  std::string_view name;
};

/// The values that a pattern's variables were bound to.
class Match {
 public:
  /// Null if the variable is in an alternative that was not taken.
  Value* operator[](Var var) const;
  /// The node that produces a variable's value.
  Node& node(Var var) const { return *(*this)[var]->producer(); }

 private:
  friend class Pattern;
  std::vector<std::pair<std::string_view, Value*>> bindings_;
  std::vector<Node*> nodes_;
};

/// A tree of operators, written as algebra: `x * (op("Erf", {x / std::numbers::sqrt2}) + 1)`.
/// Commutative operators match both ways round.
class Pattern {
 public:
  Pattern(Var var);
  /// A constant of one element that is this number to the precision of its type, and broadcasts to no effect.
  Pattern(double number);

  /// Inputs of the node past those listed may be anything.
  friend Pattern op(std::string_view type, std::vector<Pattern> operands);
  friend Pattern either(std::vector<Pattern> alternatives);
  /// Any constant of one element that broadcasts to no effect.
  friend Pattern scalar(Var var);

  /// The same, and binds the value that it matches.
  Pattern as(Var var) const;

  /// The operator types that can be at the top.
  std::vector<std::string_view> root_types() const;

  /// Offers each way in which the pattern matches the builder's root, until `accept` takes one. Unless
  /// `may_be_shared`, only matches count whose inner results have no use outside them.
  bool match(const Builder& builder, bool may_be_shared, FunctionRef<bool(const Match&)> accept) const;

 private:
  struct Term;
  using Next = FunctionRef<bool()>;

  explicit Pattern(Term term);
  bool match_value(Value* value, const Node* reader, const Builder& builder, Match& match, Next next) const;
  bool match_shape(Value* value, const Node* reader, const Builder& builder, Match& match, Next next) const;
  bool match_operands(const Node& node, size_t index, bool swapped, const Builder& builder, Match& match,
                      Next next) const;

  std::shared_ptr<const Term> term_;
};

Pattern op(std::string_view type, std::vector<Pattern> operands);
Pattern either(std::vector<Pattern> alternatives);
Pattern scalar(Var var);

inline Pattern operator+(const Pattern& a, const Pattern& b) { return op("Add", {a, b}); }
inline Pattern operator-(const Pattern& a, const Pattern& b) { return op("Sub", {a, b}); }
inline Pattern operator*(const Pattern& a, const Pattern& b) { return op("Mul", {a, b}); }
inline Pattern operator/(const Pattern& a, const Pattern& b) { return op("Div", {a, b}); }

/// Three factors, grouped in any way.
inline Pattern product(const Pattern& a, const Pattern& b, const Pattern& c) {
  return either({(a * b) * c, (a * c) * b, (b * c) * a});
}

/// Whether `operand` has one element, and a rank that another input of `reader` has too.
bool acts_as_scalar(const Value& operand, const Node& reader);

}  // namespace skewline
