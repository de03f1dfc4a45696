#pragma once

#include <string_view>
#include <vector>

#include "ops/axes.h"
#include "rewrite/builder.h"

// Writing graphs as algebra. Everything here needs opset 16 or later, and operands of known rank.
namespace skewline::train {

/// A value, with the builder that adds whatever is computed from it.
struct Term {
  Builder* builder = nullptr;
  Value* value = nullptr;

  explicit operator bool() const { return value != nullptr; }
  Value* operator->() const { return value; }

  Term with(Value* other) const { return {builder, other}; }
  /// A scalar of this term's type.
  Term number(double number) const;
  Term integers(const Ints& list) const { return with(builder->integers(list)); }
};

/// Adds nodes at the end of a graph, where there is none to rewrite.
class Appendix {
 public:
  Appendix(Graph& graph, int opset) : last_(graph, {}), options_{.opset = opset} {
    last_.position = std::ssize(graph.nodes());
  }

  Term operator()(Value* value) const { return {&builder_, value}; }

 private:
  Node last_;
  RewriteOptions options_;
  SweepMemory memory_;
  mutable Builder builder_{last_, options_, memory_};
};

/// The first input must be present.
Term op(std::string_view type, const std::vector<Term>& inputs, Attributes attributes = {});

inline Term operator+(Term a, Term b) { return op("Add", {a, b}); }
inline Term operator-(Term a, Term b) { return op("Sub", {a, b}); }
inline Term operator*(Term a, Term b) { return op("Mul", {a, b}); }
inline Term operator/(Term a, Term b) { return op("Div", {a, b}); }
inline Term operator<(Term a, Term b) { return op("Less", {a, b}); }
inline Term operator>(Term a, Term b) { return op("Greater", {a, b}); }
inline Term operator-(Term a) { return op("Neg", {a}); }
inline Term operator+(Term a, double b) { return a + a.number(b); }
inline Term operator-(double a, Term b) { return b.number(a) - b; }
inline Term operator*(Term a, double b) { return b == 1 ? a : a * a.number(b); }
inline Term operator<(Term a, double b) { return a < a.number(b); }
inline Term operator>(Term a, double b) { return a > a.number(b); }
inline Term equal(Term a, Term b) { return op("Equal", {a, b}); }
inline Term where(Term condition, Term a, Term b) { return op("Where", {condition, a, b}); }
inline Term only_where(Term condition, Term x) { return where(condition, x, x.number(0)); }
inline Term except_where(Term condition, Term x) { return where(condition, x.number(0), x); }

Term cast(Term x, DType dtype);
Term concat(const std::vector<Term>& parts, int64_t axis = 0);
/// Each of the `sizes` is a list of one.
std::vector<Term> split(Term x, int64_t axis, const std::vector<Term>& sizes);
inline Term transpose(Term x, const Ints& order) { return x.with(x.builder->transpose(x.value, order)); }
/// With its last two axes swapped.
Term transpose(Term x);
Term squeeze(Term x, const Ints& axes);
Term unsqueeze(Term x, const Ints& axes);
inline Term flatten(Term x, int64_t axis) { return op("Flatten", {x}, {{"axis", axis}}); }
inline Term reshape(Term x, Term sizes) { return op("Reshape", {x, sizes}, {{"allowzero", int64_t{1}}}); }

/// Over no axes, it is `x`.
Term reduce(std::string_view type, Term x, const Ints& axes, bool keep_axes = true);
inline Term sum(Term x, const Ints& axes, bool keep_axes = true) {
  return reduce("ReduceSum", x, axes, keep_axes);
}
inline Term mean(Term x, const Ints& axes) { return reduce("ReduceMean", x, axes); }

/// The list of the sizes of axes `first` to before `end`.
Term sizes_of(Term x, int64_t first, int64_t end);
inline Term sizes_of(Term x) { return sizes_of(x, 0, x->rank()); }
/// The product of the sizes of those axes, as a scalar.
Term count_of(Term x, const Ints& axes);
/// 0, 1, 2 and so on, to before the scalar `count`.
Term positions(Term count);
/// A vector, as axis `axis` of a tensor of that rank.
Term along_axis(Term vector, int64_t axis, int64_t rank);

Term filled(Term sizes, DType dtype, double number);
/// `size` is a list of one.
Term identity_matrix(Term size, DType dtype);
inline Term zeros_like(Term x) { return filled(sizes_of(x), x->dtype, 0); }

/// Undoes broadcasting: sums `whole` to the shape of `part`, whichever of its sizes turn out to be 1.
Term sum_to(Term whole, Term part);

}  // namespace skewline::train
