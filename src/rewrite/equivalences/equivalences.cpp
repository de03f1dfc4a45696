#include "rewrite/equivalences/equivalences.h"

#include "rewrite/equivalences/spellings.h"
#include "rewrite/rules.h"

namespace skewline {

RuleSet equivalent_forms() {
  RuleSet idle = idle_rules();
  std::erase_if(idle, [](const Rule& rule) { return rule.is_fast_math(); });
  return concatenate({idle, rank_spellings(), arithmetic_spellings(), movement_spellings(),
                      reduction_spellings(), layer_spellings(), convolution_spellings(), piece_spellings(),
                      decomposition_rules()});
}

RuleSet forms_of_last_resort() { return concatenate({equivalent_forms(), matrix_spellings()}); }

RuleSet recognitions() { return concatenate({arithmetic_recognitions(), normalization_rules()}); }

}  // namespace skewline
