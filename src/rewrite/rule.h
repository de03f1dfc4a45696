#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/op_info.h"
#include "rewrite/builder.h"
#include "rewrite/pattern.h"

namespace skewline {

/// What stands for each output of the root. Null, or nothing at all, declines. The driver also declines if an
/// output that is in use gets no value.
struct Replacement {
  Replacement() = default;
  Replacement(Value* value) {
    if (value) values.push_back(value);
  }
  Replacement(std::vector<Value*> all) : values(std::move(all)) {}

  std::vector<Value*> values;
};

/// Says what a node equals. The driver does everything else.
///
///     Rule("cancel-negations", "Neg(Neg(x)) is x")
///         .match(op("Neg", {op("Neg", {x})}))
///         .replace([=](const Match& m, Builder&) { return m[x]; })
class Rule {
 public:
  using OnNode = std::function<Replacement(Node&, Builder&)>;
  using OnMatch = std::function<Replacement(const Match&, Builder&)>;

  Rule(std::string name, std::string summary) : name_(std::move(name)), summary_(std::move(summary)) {}

  // Where it is tried. With none of these, on every node whose meaning is known.
  Rule& on(const std::vector<std::string_view>& types);
  Rule& on(Trait trait);
  Rule& match(Pattern pattern);

  /// The pattern's inner results may have other uses.
  Rule& even_if_shared();
  /// What it builds is in no opset before this.
  Rule& since_opset(int opset);
  /// It can change where NaN, infinity or a signed zero appears.
  Rule& needs_fast_math();

  Rule replace(OnNode rewrite);
  Rule replace(OnMatch rewrite);

  const std::string& name() const { return name_; }
  const std::string& summary() const { return summary_; }
  bool is_fast_math() const { return fast_math_; }

  bool concerns(const Operator& op) const;
  Replacement apply(Builder& builder) const;

 private:
  std::string name_;
  std::string summary_;
  std::vector<std::string> types_;
  std::vector<Trait> traits_;
  std::optional<Pattern> pattern_;
  bool may_be_shared_ = false;
  bool fast_math_ = false;
  int least_opset_ = 0;
  OnNode rewrite_;
};

/// On each node, earlier rules are tried first.
using RuleSet = std::vector<Rule>;

RuleSet concatenate(std::initializer_list<RuleSet> sets);

}  // namespace skewline
