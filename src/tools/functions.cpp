#include "tools/functions.h"

#include <cmath>

#include "base/text.h"
#include "compiler/compile.h"
#include "ops/calls.h"
#include "outline/outline.h"

namespace skewline {

Module outlined(ModelSource source, double threshold, std::string_view cost) {
  const std::string model = lower_case(cost);
  if (model != "value" && model != "traffic")
    fail<OptionError>("the cost must be value or traffic, not '{}'", cost);
  if (std::isnan(threshold)) fail<OptionError>("the threshold must be a number");
  Module module = load(std::move(source));
  outline(module, CostModel(Signature(*module.graph).typical_sizes({})),
          {threshold, model == "value" ? score_by_value : score_by_traffic});
  return module;
}

Module inlined(ModelSource source) { return load(std::move(source), inline_functions); }

}  // namespace skewline
