#include "ir/dim.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/text.h"
#include "ir/wrap.h"

namespace skewline {
namespace {

// Bounds the size of an expression, and with it the cost and depth of everything done to one.
constexpr size_t kMaxWeight = 64;

template <class T>
int order(const T& a, const T& b) {
  return a < b ? -1 : static_cast<int>(b < a);
}

int64_t floor_quotient(int64_t a, int64_t divisor) { return a / divisor - (a % divisor < 0 ? 1 : 0); }

}  // namespace

/// A quantity that is never negative, and that arithmetic does not look into.
struct Dim::Atom {
  enum class Kind : uint8_t { Named, Anonymous, Min, Quotient, Broadcast };
  Kind kind;
  std::string name{};
  uint64_t serial = 0;
  Dim left{};
  Dim right{};
  size_t weight = 1;
};

struct Dim::Term {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;  // sorted
};

Dim Dim::named(std::string name) { return of({.kind = Atom::Kind::Named, .name = std::move(name)}); }

Dim Dim::anonymous() {
  static std::atomic<uint64_t> serial{0};
  return of({.kind = Atom::Kind::Anonymous, .serial = ++serial});
}

Dim Dim::unknown() {
  Dim dim;
  dim.unknown_ = true;
  return dim;
}

Dim Dim::of(Atom atom) {
  if (atom.left.unknown_ || atom.right.unknown_) return unknown();
  atom.weight = 1 + atom.left.weight() + atom.right.weight();
  return sum({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Dim Dim::sum(Terms terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  Dim result;
  Terms merged;
  for (Term& term : terms) {
    int64_t* total = &result.constant_;
    if (!term.factors.empty()) {
      if (merged.empty() || compare_factors(merged.back(), term) != 0)
        merged.push_back({0, std::move(term.factors)});
      total = &merged.back().coefficient;
    }
    if (__builtin_add_overflow(*total, term.coefficient, total)) return unknown();
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) result.terms_ = std::make_shared<const Terms>(std::move(merged));
  return result.weight() > kMaxWeight ? unknown() : result;
}

Dim::Terms Dim::all_terms() const {
  Terms terms = terms_ ? *terms_ : Terms{};
  if (constant_ != 0) terms.push_back({constant_, {}});
  return terms;
}

size_t Dim::weight() const {
  size_t total = 0;
  if (!terms_) return total;
  for (const Term& term : *terms_) {
    for (const auto& factor : term.factors) total += factor->weight;
  }
  return total;
}

const Dim::Atom* Dim::as_atom() const {
  if (!terms_ || constant_ != 0 || terms_->size() != 1) return nullptr;
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

const std::string* Dim::name() const {
  const Atom* atom = as_atom();
  return atom && atom->kind == Atom::Kind::Named ? &atom->name : nullptr;
}

int Dim::compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (const int c = order(std::tie(a.kind, a.serial, a.name), std::tie(b.kind, b.serial, b.name))) return c;
  if (const int c = compare(a.left, b.left)) return c;
  return compare(a.right, b.right);
}

int Dim::compare_factors(const Term& a, const Term& b) {
  if (const int c = order(a.factors.size(), b.factors.size())) return c;
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const int c = compare(*a.factors[i], *b.factors[i])) return c;
  }
  return 0;
}

int Dim::compare(const Dim& a, const Dim& b) {
  if (a.terms_ != b.terms_) {
    if (!a.terms_ || !b.terms_) return a.terms_ ? -1 : 1;
    if (const int c = order(a.terms_->size(), b.terms_->size())) return c;
    for (size_t i = 0; i < a.terms_->size(); ++i) {
      const Term& left = (*a.terms_)[i];
      const Term& right = (*b.terms_)[i];
      if (const int c = compare_factors(left, right)) return c;
      if (const int c = order(left.coefficient, right.coefficient)) return c;
    }
  }
  return order(a.constant_, b.constant_);
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.unknown_ || b.unknown_) return Dim::unknown();
  if (!a.terms_ || !b.terms_) {
    Dim result = a.terms_ ? a : b;
    return __builtin_add_overflow(a.constant_, b.constant_, &result.constant_) ? Dim::unknown() : result;
  }
  Dim::Terms terms = a.all_terms();
  for (Dim::Term& term : b.all_terms()) terms.push_back(std::move(term));
  return Dim::sum(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.unknown_ || b.unknown_) return Dim::unknown();
  if (!a.terms_ && !b.terms_) {
    Dim result;
    return __builtin_mul_overflow(a.constant_, b.constant_, &result.constant_) ? Dim::unknown() : result;
  }
  if (a == 1 || b == 1) return a == 1 ? b : a;
  Dim::Terms terms;
  const Dim::Terms right_terms = b.all_terms();
  for (const Dim::Term& left : a.all_terms()) {
    for (const Dim::Term& right : right_terms) {
      Dim::Term& term = terms.emplace_back();
      if (__builtin_mul_overflow(left.coefficient, right.coefficient, &term.coefficient))
        return Dim::unknown();
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors),
                         [](const auto& x, const auto& y) { return Dim::compare(*x, *y) < 0; });
    }
  }
  return Dim::sum(std::move(terms));
}

bool Dim::at_least(const Dim& other) const {
  if (unknown_ || other.unknown_) return false;
  if (!terms_ && !other.terms_) return constant_ >= other.constant_;
  const Dim excess = *this - other;
  const auto is_positive = [](const Term& term) { return term.coefficient > 0; };
  if (!excess.unknown_ && excess.constant_ >= 0 &&
      (!excess.terms_ || std::ranges::all_of(*excess.terms_, is_positive))) {
    return true;
  }
  const Atom* bound = other.as_atom();
  return bound && bound->kind == Atom::Kind::Min && (at_least(bound->left) || at_least(bound->right));
}

Dim Dim::min(const Dim& a, const Dim& b) {
  if (a.at_least(b)) return b;
  if (b.at_least(a)) return a;
  if (!a.at_least(0) || !b.at_least(0)) return unknown();
  const bool swapped = compare(a, b) > 0;
  return of({.kind = Atom::Kind::Min, .left = swapped ? b : a, .right = swapped ? a : b});
}

Dim Dim::floor_divide(const Dim& a, int64_t divisor) {
  if (a.unknown_) return a;
  // Whole multiples leave the quotient, so that what stays inside is never negative.
  Terms whole;
  Terms rest;
  for (const Term& term : a.all_terms()) {
    const int64_t remainder = (term.coefficient % divisor) + (term.coefficient % divisor < 0 ? divisor : 0);
    whole.push_back({floor_quotient(term.coefficient, divisor), term.factors});
    rest.push_back({remainder, term.factors});
  }
  const Dim inside = sum(std::move(rest));
  Dim outside = sum(std::move(whole));
  if (inside.is_constant()) return outside;
  return outside + of({.kind = Atom::Kind::Quotient, .left = inside, .right = divisor});
}

std::optional<Dim> Dim::divide_exactly(const Dim& a, const Dim& b) {
  if (a.unknown_ || b.unknown_ || b == 0) return std::nullopt;
  if (b == -1) return a * -1;
  if (a == b) return 1;
  const Terms divisor = b.all_terms();
  if (divisor.size() != 1 || divisor[0].coefficient < 0) return std::nullopt;
  Terms terms = a.all_terms();
  for (Term& term : terms) {
    if (term.coefficient % divisor[0].coefficient != 0) return std::nullopt;
    term.coefficient /= divisor[0].coefficient;
    for (const auto& factor : divisor[0].factors) {
      const auto same =
          std::ranges::find_if(term.factors, [&](const auto& f) { return compare(*f, *factor) == 0; });
      if (same == term.factors.end()) return std::nullopt;
      term.factors.erase(same);
    }
  }
  return sum(std::move(terms));
}

Dim Dim::broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() && b.is_constant()) fail("sizes {} and {} cannot be broadcast", a.value(), b.value());
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  if (a.unknown_ || b.unknown_) return unknown();
  // Whether `x` is the result whenever broadcasting succeeds.
  const auto absorbs = [](const Dim& x, const Dim& y) {
    if (const Atom* atom = y.as_atom(); atom && atom->kind == Atom::Kind::Min) {
      if (atom->left == x && atom->right.at_least(1)) return true;
    }
    // TensorFlow's exports pass every size through int32. Where `x` is 1, so is that.
    if (y.terms_->size() > 1 && y == wrapped_to_int32(x)) return true;
    const Atom* atom = x.as_atom();
    return atom && atom->kind == Atom::Kind::Broadcast && (atom->left == y || atom->right == y);
  };
  if (absorbs(a, b)) return a;
  if (absorbs(b, a)) return b;
  const bool swapped = compare(a, b) > 0;
  return of({.kind = Atom::Kind::Broadcast, .left = swapped ? b : a, .right = swapped ? a : b});
}

size_t Dim::hash() const {
  auto hash = static_cast<size_t>(constant_);
  if (!terms_) return hash;
  for (const Term& term : *terms_) {
    hash = hash * 1000003 + term.coefficient;
    for (const auto& atom : term.factors) {
      hash = hash * 1000003 + std::hash<std::string>{}(atom->name) + atom->serial + atom->left.hash() * 31 +
             atom->right.hash();
    }
  }
  return hash;
}

double Dim::estimate(FunctionRef<double(const std::string&)> size_of) const {
  if (unknown_) return size_of("");
  double total = 0;
  for (const Term& term : all_terms()) {
    auto value = static_cast<double>(term.coefficient);
    for (const auto& atom : term.factors) {
      const double left = atom->left.estimate(size_of);
      const double right = atom->right.estimate(size_of);
      switch (atom->kind) {
        case Atom::Kind::Min:
          value *= std::min(left, right);
          break;
        case Atom::Kind::Quotient:
          value *= std::floor(left / right);
          break;
        case Atom::Kind::Broadcast:
          value *= std::max(left, right);
          break;
        default:
          value *= size_of(atom->name);
      }
    }
    total += value;
  }
  return total;
}

std::string Dim::to_string() const {
  if (unknown_) return "?";
  if (!terms_) return std::to_string(constant_);
  const auto show_atom = [](const std::shared_ptr<const Atom>& atom) -> std::string {
    const std::string left = atom->left.to_string();
    const std::string right = atom->right.to_string();
    switch (atom->kind) {
      case Atom::Kind::Named:
        return atom->name;
      case Atom::Kind::Min:
        return text("min({}, {})", left, right);
      case Atom::Kind::Quotient:
        return text("floor(({}) / {})", left, right);
      case Atom::Kind::Broadcast:
        return text("broadcast({}, {})", left, right);
      default:
        return "?";
    }
  };
  const auto show_term = [&](const Term& term) {
    if (term.factors.empty()) return std::to_string(term.coefficient);
    return (term.coefficient == 1 ? "" : text("{}*", term.coefficient)) + join(term.factors, show_atom, "*");
  };
  return join(all_terms(), show_term, " + ");
}

Dim product(std::span<const Dim> dims) {
  Dim total = 1;
  for (const Dim& dim : dims) total = total * dim;
  return total;
}

std::optional<std::vector<int64_t>> constants_of(std::span<const Dim> dims) {
  std::vector<int64_t> values;
  values.reserve(dims.size());
  for (const Dim& dim : dims) {
    if (!dim.is_constant()) return std::nullopt;
    values.push_back(dim.value());
  }
  return values;
}

std::string to_string(std::span<const Dim> dims) { return "[" + join(dims, &Dim::to_string) + "]"; }

}  // namespace skewline
