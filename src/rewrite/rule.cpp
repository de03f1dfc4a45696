#include "rewrite/rule.h"

namespace skewline {

Rule& Rule::on(const std::vector<std::string_view>& types) {
  types_.insert(types_.end(), types.begin(), types.end());
  return *this;
}

Rule& Rule::on(Trait trait) {
  traits_.push_back(trait);
  return *this;
}

Rule& Rule::match(Pattern pattern) {
  on(pattern.root_types());
  pattern_ = std::move(pattern);
  return *this;
}

Rule& Rule::even_if_shared() {
  may_be_shared_ = true;
  return *this;
}

Rule& Rule::since_opset(int opset) {
  least_opset_ = opset;
  return *this;
}

Rule& Rule::needs_fast_math() {
  fast_math_ = true;
  return *this;
}

Rule Rule::replace(OnNode rewrite) {
  rewrite_ = std::move(rewrite);
  return *this;
}

Rule Rule::replace(OnMatch rewrite) {
  return replace([pattern = pattern_.value(), shared = may_be_shared_, rewrite = std::move(rewrite)](
                     Node&, Builder& builder) {
    Replacement replacement;
    pattern.match(builder, shared, [&](const Match& match) {
      replacement = rewrite(match, builder);
      return !replacement.values.empty();
    });
    return replacement;
  });
}

bool Rule::concerns(const Operator& op) const {
  if (types_.empty() && traits_.empty()) return true;
  return std::ranges::any_of(types_, [&](const std::string& type) { return op.is(type); }) ||
         std::ranges::any_of(traits_, [&](Trait trait) { return has_trait(op, trait); });
}

Replacement Rule::apply(Builder& builder) const {
  return builder.opset() < least_opset_ ? Replacement() : rewrite_(builder.root(), builder);
}

RuleSet concatenate(std::initializer_list<RuleSet> sets) {
  RuleSet all;
  for (const RuleSet& set : sets) all.insert(all.end(), set.begin(), set.end());
  return all;
}

}  // namespace skewline
