#pragma once

#include <optional>

#include "ops/op_info.h"

// Questions for ONNX's own registry of operators.
namespace skewline {

/// The oldest opset that is optimized and run natively. Older models go to ONNX Runtime as they are.
inline constexpr int kOldestOpset = 7;
int newest_opset();

/// The opset in which the operator got the meaning that it has at `op.version`; nothing if ONNX has no such
/// operator.
std::optional<int> defined_since(const Operator& op);

/// Whether ONNX has the operator at `op.version`, but has withdrawn it.
bool is_deprecated(const Operator& op);

/// Nothing if the node has no such attribute, and ONNX gives it no default.
std::optional<AttributeValue> attribute_or_default(const Operator& op, const std::string& name);

/// Throws if the node has the wrong inputs, outputs or attributes for its operator.
void check_signature(const Node& node);

/// Throws if an input has a type that the operator does not take.
void check_input_types(const OpView& op);

/// Throws unless the operator takes the node's attributes, and the types of all its inputs and outputs.
void check_conformance(const Node& node);

/// ONNX's inference, with symbolic sizes kept wherever it only passes them on.
void infer_with_onnx(const OpView& op, std::span<Facts> outputs);

}  // namespace skewline
