#include "formats/onnx/onnx_operators.h"

#include <onnx/defs/schema.h>

namespace skewline {

std::map<std::string, std::set<std::string>> standard_operators() {
  std::map<std::string, std::set<std::string>> operators;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    if (!schema.domain().empty()) continue;
    std::set<std::string>& attributes = operators[schema.Name()];
    for (const auto& [name, attribute] : schema.attributes()) attributes.insert(name);
  }
  return operators;
}

}  // namespace skewline
