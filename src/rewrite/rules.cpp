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

}  // namespace skewline
