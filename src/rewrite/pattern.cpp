#include "rewrite/pattern.h"

#include <cmath>

#include "ir/elements.h"

namespace skewline {
namespace {

bool is_commutative(const Node& node) {
  return node.is("Add") || node.is("Mul") || node.is("And") || node.is("Or") || node.is("Equal");
}

bool is_close(const Tensor& tensor, double wanted) {
  const auto number = single_number(tensor);
  if (!number) return false;
  // Whole numbers and halves are exact in every type. Others were rounded, some from a short decimal.
  if (wanted * 2 == std::round(wanted * 2)) return *number == wanted;
  const double tolerance = tensor.dtype() == DType::Float64   ? 1e-15
                           : tensor.dtype() == DType::Float32 ? 2e-7
                                                              : 5e-4;
  return std::abs(*number - wanted) <= tolerance * std::abs(wanted);
}

}  // namespace

struct Pattern::Term {
  enum class Kind : uint8_t { Anything, Number, Scalar, Op, Either };
  Kind kind;
  std::string_view variable{};
  std::string_view type{};
  double number = 0;
  std::vector<Pattern> parts{};
};

Value* Match::operator[](Var var) const {
  for (const auto& [name, value] : bindings_) {
    if (name == var.name) return value;
  }
  return nullptr;
}

Pattern::Pattern(Term term) : term_(std::make_shared<const Term>(std::move(term))) {}
Pattern::Pattern(Var var) : Pattern(Term{.kind = Term::Kind::Anything, .variable = var.name}) {}
Pattern::Pattern(double number) : Pattern(Term{.kind = Term::Kind::Number, .number = number}) {}

Pattern op(std::string_view type, std::vector<Pattern> operands) {
  return Pattern(Pattern::Term{.kind = Pattern::Term::Kind::Op, .type = type, .parts = std::move(operands)});
}

Pattern either(std::vector<Pattern> alternatives) {
  return Pattern(Pattern::Term{.kind = Pattern::Term::Kind::Either, .parts = std::move(alternatives)});
}

Pattern scalar(Var var) {
  return Pattern(Pattern::Term{.kind = Pattern::Term::Kind::Scalar, .variable = var.name});
}

Pattern Pattern::as(Var var) const {
  return Pattern(Term{.kind = Term::Kind::Either, .variable = var.name, .parts = {*this}});
}

std::vector<std::string_view> Pattern::root_types() const {
  if (term_->kind == Term::Kind::Op) return {term_->type};
  std::vector<std::string_view> types;
  for (const Pattern& part : term_->parts) std::ranges::copy(part.root_types(), std::back_inserter(types));
  return types;
}

bool acts_as_scalar(const Value& operand, const Node& reader) {
  if (!operand.shape || product(*operand.shape) != 1) return false;
  return operand.rank() == 0 || std::ranges::any_of(reader.inputs(), [&](const Value* other) {
           return other && other != &operand && other->rank() >= operand.rank();
         });
}

bool Pattern::match(const Builder& builder, bool may_be_shared,
                    FunctionRef<bool(const Match&)> accept) const {
  Match match;
  const auto is_private = [&](const Node* node) {
    const auto is_inside = [&](const Use& use) {
      return std::ranges::find(match.nodes_, use.node) != match.nodes_.end();
    };
    return node == &builder.root() ||
           (!node->uses_extra_outputs() && std::ranges::all_of(node->output()->uses(), is_inside));
  };
  return match_value(builder.root().output(), nullptr, builder, match, [&] {
    return (may_be_shared || std::ranges::all_of(match.nodes_, is_private)) && accept(match);
  });
}

// Each of these calls `next` for every way in which it matches, and undoes its bindings when that fails.
bool Pattern::match_value(Value* value, const Node* reader, const Builder& builder, Match& match,
                          Next next) const {
  if (!value) return false;
  if (term_->variable.empty()) return match_shape(value, reader, builder, match, next);
  if (const Value* bound = match[Var{term_->variable}]) return bound == value && next();
  match.bindings_.emplace_back(term_->variable, value);
  if (match_shape(value, reader, builder, match, next)) return true;
  match.bindings_.pop_back();
  return false;
}

bool Pattern::match_shape(Value* value, const Node* reader, const Builder& builder, Match& match,
                          Next next) const {
  switch (term_->kind) {
    case Term::Kind::Anything:
      return next();
    case Term::Kind::Number:
      return is_close(value->tensor, term_->number) && acts_as_scalar(*value, *reader) && next();
    case Term::Kind::Scalar:
      return single_number(value->tensor) && acts_as_scalar(*value, *reader) && next();
    case Term::Kind::Either:
      return std::ranges::any_of(term_->parts, [&](const Pattern& part) {
        return part.match_value(value, reader, builder, match, next);
      });
    case Term::Kind::Op:
      break;
  }
  Node* node = reader ? builder.producer(value, term_->type) : value->producer(term_->type);
  if (!node || node->output() != value) return false;
  match.nodes_.push_back(node);
  if (match_operands(*node, 0, false, builder, match, next)) return true;
  if (is_commutative(*node) && match_operands(*node, 0, true, builder, match, next)) return true;
  match.nodes_.pop_back();
  return false;
}

bool Pattern::match_operands(const Node& node, size_t index, bool swapped, const Builder& builder,
                             Match& match, Next next) const {
  if (index == term_->parts.size()) return next();
  return term_->parts[index].match_value(node.input(swapped ? 1 - index : index), &node, builder, match, [&] {
    return match_operands(node, index + 1, swapped, builder, match, next);
  });
}

}  // namespace skewline
