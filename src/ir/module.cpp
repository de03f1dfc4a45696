#include "ir/module.h"

#include <algorithm>

namespace skewline {

Operator Module::add_function(const std::string& name) {
  constexpr int64_t kFirstIrWithFunctions = 8;
  const std::string domain = "skewline";
  ir_version = std::max(ir_version, kFirstIrWithFunctions);
  const int version = opsets.try_emplace(domain, 1).first->second;
  functions.push_back({.domain = domain, .name = name, .opsets = opsets});
  return {.type = name, .domain = domain, .version = version, .opaque = true};
}

}  // namespace skewline
