#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"

namespace skewline {

/// An integer that may be known only at run time: a polynomial in sizes, which are never negative.
/// Arithmetic that overflows, or grows too long to be of use, gives `unknown`.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}

  /// A size that the user named, such as "batch".
  static Dim named(std::string name);
  /// A size that nobody named. It equals its own copies and nothing else.
  static Dim anonymous();
  /// Any integer. It equals nothing, not even itself.
  static Dim unknown();

  static Dim min(const Dim& a, const Dim& b);
  /// Rounds down. `divisor` is positive.
  static Dim floor_divide(const Dim& a, int64_t divisor);
  /// `a / b`, if that provably leaves no remainder.
  static std::optional<Dim> divide_exactly(const Dim& a, const Dim& b);
  /// The size that broadcasting gives. Throws if the two cannot be broadcast.
  static Dim broadcast(const Dim& a, const Dim& b);

  bool is_constant() const { return !terms_ && !unknown_; }
  bool is_unknown() const { return unknown_; }
  /// Only for a constant.
  int64_t value() const { return constant_; }
  /// The name, if this is exactly one named size.
  const std::string* name() const;

  /// Provably so; false when it cannot be told.
  bool at_least(const Dim& other) const;
  bool differs_from(const Dim& other) const { return at_least(other + 1) || other.at_least(*this + 1); }
  bool operator==(const Dim& other) const {
    return !unknown_ && !other.unknown_ && compare(*this, other) == 0;
  }

  /// Equal for equal sizes. Differs between runs, so it must not decide any order.
  size_t hash() const;

  /// The value for given sizes. `size_of` gets an empty name for those that have none.
  double estimate(FunctionRef<double(const std::string&)> size_of) const;
  std::string to_string() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

 private:
  struct Atom;
  struct Term;
  using Terms = std::vector<Term>;

  static Dim of(Atom atom);
  static Dim sum(Terms terms);
  static int compare(const Dim& a, const Dim& b);
  static int compare(const Atom& a, const Atom& b);
  static int compare_factors(const Term& a, const Term& b);
  Terms all_terms() const;
  const Atom* as_atom() const;
  size_t weight() const;

  int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;
  bool unknown_ = false;
};

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
inline Shape shape_from(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

/// The values, if all are constants.
std::optional<std::vector<int64_t>> constants_of(std::span<const Dim> dims);

/// "[batch, 3]".
std::string to_string(std::span<const Dim> dims);

}  // namespace skewline
