#include "rewrite/rules.h"

namespace skewline {

// Rules that remove a node come before those that only change it.
RuleSet all_simplifications() {
  return concatenate({idle_rules(), duplicate_rules(), folding_rules(), view_rules(), shape_rules(),
                      cast_rules(), slice_rules(), attention_rules(), activation_rules(),
                      normalization_rules(), linear_rules(), transpose_rules()});
}

RuleSet exact_simplifications() {
  RuleSet rules = all_simplifications();
  std::erase_if(rules, [](const Rule& rule) { return rule.is_fast_math(); });
  return rules;
}

RuleSet exact_simplifications_of_primitives() {
  RuleSet rules = exact_simplifications();
  std::erase_if(rules, [left_out = attention_rules()](const Rule& rule) {
    return std::ranges::count(left_out, rule.name(), &Rule::name) > 0;
  });
  return rules;
}

}  // namespace skewline
