#pragma once

#include <map>
#include <set>
#include <string>

namespace skewline {

/// Each operator of ONNX's own domain, with the attributes that it has in any opset.
std::map<std::string, std::set<std::string>> standard_operators();

}  // namespace skewline
