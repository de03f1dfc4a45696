#pragma once

#include <onnx/onnx_pb.h>

#include "base/function_ref.h"
#include "ir/graph.h"

// The small pieces of ONNX, to and from the IR. Costly to include, so few files do.
namespace skewline {

/// Initializers that are also inputs were plain constants until this IR version.
inline constexpr int64_t kFirstIrWithDefaults = 4;

DType dtype_from_onnx(int64_t code);

Type type_from(const onnx::TypeProto& proto);
/// Sizes other than constants and plain names are left unset.
void store(const Type& type, onnx::TypeProto& proto);

/// Copies the elements, which must be in the message itself.
Tensor tensor_from(const onnx::TensorProto& proto);
Tensor tensor_from(const onnx::SparseTensorProto& proto);
void store_type_and_shape(const Tensor& tensor, onnx::TensorProto& proto);
void store(const Tensor& tensor, onnx::TensorProto& proto);

/// Not for graphs.
Attribute attribute_from(const onnx::AttributeProto& proto,
                         FunctionRef<Tensor(const onnx::TensorProto&)> read_tensor);
void store(const Attribute& attribute, onnx::AttributeProto& proto);

/// Undoes SerializeAsString on bytes that came from it.
void restore(const std::string& bytes, google::protobuf::MessageLite& proto);

}  // namespace skewline
