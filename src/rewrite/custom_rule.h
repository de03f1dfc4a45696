#pragma once

#include "rewrite/rule.h"
#include "skewline/rule.h"

namespace skewline {

class CustomRuleAdapter {
 public:
  static Rule adapt(const CustomRule& custom);
};

}  // namespace skewline
