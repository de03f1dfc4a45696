#pragma once

#include <gtest/gtest.h>

#include <string>

#include "formats/onnx/onnx.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "ops/infer.h"
#include "skewline/error.h"

namespace skewline {

inline Module parse_unchecked(const std::string& graph, int opset = 21) {
  const std::string others =
      graph.find("com.microsoft.") == std::string::npos ? "" : R"(, "com.microsoft" : 1)";
  return parse_onnx_text("<ir_version: 10, opset_import: [\"\" : " + std::to_string(opset) + others + "]>" +
                         graph);
}

/// A checked and inferred module, from a graph in ONNX's text syntax.
inline Module parse(const std::string& graph, int opset = 21) {
  Module module = parse_unchecked(graph, opset);
  check_and_infer(module);
  verify_structure(module);
  return module;
}

/// The node that produces the value of this name.
inline Node& node_named(const Module& module, const std::string& name) {
  Node* found = nullptr;
  module.graph->for_each_node([&](Node& node) {
    for (const Value* output : node.outputs()) {
      if (!found && output->name == name) found = &node;
    }
  });
  if (!found) throw Error("no value is named " + name + " in\n" + print(*module.graph));
  return *found;
}

inline void expect_structure(const Module& module, const std::string& graph) {
  verify_structure(module);
  EXPECT_EQ(print(*module.graph, PrintStyle::Structure), print(*parse(graph).graph, PrintStyle::Structure));
}

template <class Exception = Error, class Work>
void expect_error(Work work, const std::string& fragment) {
  try {
    work();
    ADD_FAILURE() << "no error; expected one about: " << fragment;
  } catch (const Exception& error) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, fragment, error.what());
  }
}

}  // namespace skewline
