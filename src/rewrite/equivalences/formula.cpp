#include "rewrite/equivalences/formula.h"

#include <map>
#include <unordered_map>

#include "ir/elements.h"
#include "ops/schema.h"
#include "rewrite/equivalences/spellings.h"

namespace skewline {

struct Formula::Term {
  enum class Kind : uint8_t { Operand, Number, Parameter, Call, OneOf };
  Kind kind;
  /// Of a variable, or of an operator.
  std::string_view name{};
  double number = 0;
  std::vector<Formula> parts{};
  std::vector<Setting> settings{};
};

namespace {

using Parameters = std::map<std::string_view, double>;

bool has_default(const Node& node, const Attribute& attribute) {
  const auto usual = attribute_or_default({.type = node.type, .version = node.version}, attribute.name);
  return usual && Attributes{{attribute.name, *usual}} == Attributes{{attribute.name, attribute.value}};
}

bool read_setting(const Node& node, const Formula::Setting& setting, Parameters& parameters) {
  const auto value = attribute_or_default(node, std::string(setting.attribute));
  if (!value) return false;
  if (const auto* word = std::get_if<std::string_view>(&setting.value))
    return std::holds_alternative<std::string>(*value) && std::get<std::string>(*value) == *word;
  const auto* number = std::get_if<float>(&*value);
  if (!number) return false;
  if (const auto* wanted = std::get_if<double>(&setting.value)) return *number == static_cast<float>(*wanted);
  parameters[std::get<Var>(setting.value).name] = *number;
  return true;
}

}  // namespace

/// A formula as a pattern, and the checks that a pattern does not make.
class Formula::Reader {
 public:
  explicit Reader(Formula formula) : formula_(std::move(formula)), pattern_(translate(*formula_.term_)) {}

  const Pattern& pattern() const { return pattern_; }

  /// Nothing if a node of the match has other inputs or attributes than the formula says.
  std::optional<Parameters> read(const Match& match) const {
    Parameters parameters;
    for (const auto& [term, label] : labels_) {
      const Value* value = match[Var{label}];
      if (!value) continue;
      if (term->kind == Term::Kind::Parameter) {
        const double number = parameters[term->name] = single_number(value->tensor).value();
        if (static_cast<float>(number) != number) return std::nullopt;
      } else if (!read_call(*term, *value->producer(), parameters)) {
        return std::nullopt;
      }
    }
    return parameters;
  }

 private:
  Pattern translate(const Term& term) {
    if (term.kind == Term::Kind::Operand) return Var{term.name};
    if (term.kind == Term::Kind::Number) return term.number;
    std::vector<Pattern> parts;
    for (const Formula& part : term.parts) parts.push_back(translate(*part.term_));
    if (term.kind == Term::Kind::OneOf) return either(std::move(parts));
    const Var label{labels_.try_emplace(&term, "#" + std::to_string(labels_.size())).first->second};
    return term.kind == Term::Kind::Parameter ? scalar(label) : op(term.name, std::move(parts)).as(label);
  }

  static bool read_call(const Term& term, const Node& node, Parameters& parameters) {
    const auto is_accounted_for = [&](const Attribute& attribute) {
      return std::ranges::count(term.settings, attribute.name, &Setting::attribute) > 0 ||
             has_default(node, attribute);
    };
    return node.operands().size() == term.parts.size() &&
           std::ranges::all_of(node.attributes, is_accounted_for) &&
           std::ranges::all_of(term.settings, [&](const Setting& setting) {
             return read_setting(node, setting, parameters);
           });
  }

  Formula formula_;
  std::unordered_map<const Term*, std::string> labels_;
  Pattern pattern_;
};

class Formula::Writer {
 public:
  Writer(const Match& match, Parameters parameters, Builder& builder)
      : match_(match), parameters_(std::move(parameters)), builder_(builder) {}

  /// A term that stands in several places is built once.
  Value* write(const Term& term) {
    if (!written_.contains(&term)) written_.emplace(&term, build(term));
    return written_.at(&term);
  }

 private:
  Value* build(const Term& term) {
    const DType dtype = builder_.root().output()->dtype;
    if (term.kind == Term::Kind::Operand) return match_[Var{term.name}];
    if (term.kind == Term::Kind::Number) return float_scalar(dtype, term.number, builder_);
    if (term.kind == Term::Kind::Parameter) return float_scalar(dtype, parameters_.at(term.name), builder_);
    if (term.kind == Term::Kind::OneOf) return write(*term.parts.front().term_);
    std::vector<Value*> inputs;
    for (const Formula& part : term.parts) inputs.push_back(write(*part.term_));
    Attributes attributes;
    for (const Setting& setting : term.settings) attributes.set(setting.attribute, value_of(setting));
    return builder_.op(term.name, inputs, std::move(attributes));
  }

  AttributeValue value_of(const Setting& setting) const {
    if (const auto* word = std::get_if<std::string_view>(&setting.value)) return std::string(*word);
    const auto* var = std::get_if<Var>(&setting.value);
    return static_cast<float>(var ? parameters_.at(var->name) : std::get<double>(setting.value));
  }

  const Match& match_;
  Parameters parameters_;
  Builder& builder_;
  std::unordered_map<const Term*, Value*> written_;
};

Formula::Formula(Term term) : term_(std::make_shared<const Term>(std::move(term))) {}
Formula::Formula(Var operand) : Formula(Term{.kind = Term::Kind::Operand, .name = operand.name}) {}
Formula::Formula(double number) : Formula(Term{.kind = Term::Kind::Number, .number = number}) {}

Formula parameter(Var var) {
  return Formula(Formula::Term{.kind = Formula::Term::Kind::Parameter, .name = var.name});
}

Formula call(std::string_view type, std::vector<Formula> operands, std::vector<Formula::Setting> settings) {
  return Formula(Formula::Term{Formula::Term::Kind::Call, type, 0, std::move(operands), std::move(settings)});
}

Formula one_of(std::vector<Formula> alternatives) {
  return Formula(Formula::Term{.kind = Formula::Term::Kind::OneOf, .parts = std::move(alternatives)});
}

Rule Formula::into(const Formula& other, std::string name, std::string summary, bool (*suits)(DType)) const {
  const auto reader = std::make_shared<const Reader>(*this);
  return Rule(std::move(name), std::move(summary))
      .match(reader->pattern())
      .replace([=](const Match& match, Builder& b) -> Replacement {
        auto parameters = suits(b.root().output()->dtype) ? reader->read(match) : std::nullopt;
        return parameters ? Writer(match, std::move(*parameters), b).write(*other.term_) : nullptr;
      });
}

}  // namespace skewline
