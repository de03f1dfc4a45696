#pragma once

#include <memory>
#include <variant>

#include "rewrite/rule.h"

namespace skewline {

/// Algebra on floats that can be both matched, as a `Pattern` is, and built. So two that are equal give a
/// rule in each direction.
class Formula {
 public:
  /// What an attribute is: a number, a word, or a parameter.
  struct Setting {
    std::string_view attribute;
    std::variant<double, std::string_view, Var> value;
  };

  Formula(Var operand);
  Formula(double number);

  /// A number that one side may have as a constant, and the other as an attribute.
  friend Formula parameter(Var var);
  /// The node has no other inputs, and its other attributes have their defaults.
  friend Formula call(std::string_view type, std::vector<Formula> operands, std::vector<Setting> settings);
  /// Any of them is matched, and the first is built.
  friend Formula one_of(std::vector<Formula> alternatives);

  /// A rule that builds `other` where this matches, with a result of a type that `suits`.
  Rule into(const Formula& other, std::string name, std::string summary, bool (*suits)(DType)) const;

 private:
  struct Term;
  class Reader;
  class Writer;

  explicit Formula(Term term);

  std::shared_ptr<const Term> term_;
};

Formula parameter(Var var);
Formula call(std::string_view type, std::vector<Formula> operands,
             std::vector<Formula::Setting> settings = {});
Formula one_of(std::vector<Formula> alternatives);

inline Formula operator+(const Formula& a, const Formula& b) { return call("Add", {a, b}); }
inline Formula operator-(const Formula& a, const Formula& b) { return call("Sub", {a, b}); }
inline Formula operator*(const Formula& a, const Formula& b) { return call("Mul", {a, b}); }
inline Formula operator/(const Formula& a, const Formula& b) { return call("Div", {a, b}); }

/// One operator, and what it equals.
struct Equation {
  std::string name;
  Formula brief;
  Formula spelled_out;
};

// Those that `optimize` recognizes too.
Equation gelu_equation();
Equation tanh_gelu_equation();
Equation hard_swish_equation();

}  // namespace skewline
