#include "formats/onnx/onnx_proto.h"

#include <bit>
#include <cstring>

#include "base/limits.h"
#include "base/text.h"
#include "formats/onnx/onnx.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is used in place");

using onnx::AttributeProto;

Dim dim_from(const onnx::TensorShapeProto::Dimension& proto) {
  if (proto.has_dim_value()) return proto.dim_value() < 0 ? Dim::unknown() : Dim(proto.dim_value());
  // Exporters write these for "any size", with no promise that two of them are equal.
  const std::string& name = proto.dim_param();
  const bool is_placeholder = name.empty() || name == "?" || name == "*" || name == "None" || name == "-1";
  return is_placeholder ? Dim::unknown() : Dim::named(name);
}

/// Each number of `field` holds `width` bytes of the tensor, in its low end.
template <class Field>
Tensor unpack(DType dtype, const Sizes& shape, const Field& field, size_t width) {
  const size_t expected = byte_count(dtype, element_count(shape)) / width;
  if (std::cmp_not_equal(field.size(), expected))
    fail("it has {} numbers, but its shape needs {}", field.size(), expected);
  Tensor tensor(dtype, shape);
  std::byte* next = tensor.mutable_bytes().data();
  for (const auto number : field) {
    std::memcpy(next, &number, width);
    next += width;
  }
  return tensor;
}

/// Where each stored element of a sparse tensor goes.
std::vector<int64_t> flat_positions(const Tensor& indices, const Sizes& shape, int64_t count) {
  const std::vector<int64_t> numbers = integers_of(indices);
  const Sizes bounds = indices.shape().size() == 1 ? Sizes{element_count(shape)} : shape;
  if (numbers.size() != count * bounds.size()) fail("its indices do not match its values");
  std::vector<int64_t> positions(count);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const int64_t bound = bounds[i % bounds.size()];
    if (numbers[i] < 0 || numbers[i] >= bound) fail("index {} is out of range", numbers[i]);
    int64_t& position = positions[i / bounds.size()];
    position = position * bound + numbers[i];
  }
  return positions;
}

struct AttributeStorer {
  AttributeProto& proto;

  void operator()(int64_t value) const {
    proto.set_type(AttributeProto::INT);
    proto.set_i(value);
  }
  void operator()(float value) const {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(value);
  }
  void operator()(const std::string& value) const {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(value);
  }
  void operator()(const Tensor& value) const {
    proto.set_type(AttributeProto::TENSOR);
    store(value, *proto.mutable_t());
  }
  void operator()(const Ints& values) const {
    proto.set_type(AttributeProto::INTS);
    proto.mutable_ints()->Assign(values.begin(), values.end());
  }
  void operator()(const std::vector<float>& values) const {
    proto.set_type(AttributeProto::FLOATS);
    proto.mutable_floats()->Assign(values.begin(), values.end());
  }
  void operator()(const std::vector<std::string>& values) const {
    proto.set_type(AttributeProto::STRINGS);
    proto.mutable_strings()->Assign(values.begin(), values.end());
  }
  void operator()(const AttributeReference& reference) const {
    proto.set_type(static_cast<AttributeProto::AttributeType>(reference.onnx_type));
    proto.set_ref_attr_name(reference.name);
  }
  void operator()(const EncodedAttribute& encoded) const { restore(encoded.bytes, proto); }
};

/// The first IR version did not say which field holds the value.
AttributeProto::AttributeType kind_of(const AttributeProto& proto) {
  if (proto.type() != AttributeProto::UNDEFINED) return proto.type();
  if (proto.has_t()) return AttributeProto::TENSOR;
  if (proto.has_i()) return AttributeProto::INT;
  if (proto.has_f()) return AttributeProto::FLOAT;
  if (proto.has_s()) return AttributeProto::STRING;
  if (proto.ints_size() > 0) return AttributeProto::INTS;
  return proto.floats_size() > 0 ? AttributeProto::FLOATS : AttributeProto::UNDEFINED;
}

std::string element_name(int code) { return lower_case(std::string(onnx::TensorProto::DataType_Name(code))); }

std::string type_name(const onnx::TypeProto& proto) {
  switch (proto.value_case()) {
    case onnx::TypeProto::kTensorType:
      return text("tensor({})", element_name(proto.tensor_type().elem_type()));
    case onnx::TypeProto::kSparseTensorType:
      return text("sparse_tensor({})", element_name(proto.sparse_tensor_type().elem_type()));
    case onnx::TypeProto::kSequenceType:
      return text("seq({})", type_name(proto.sequence_type().elem_type()));
    case onnx::TypeProto::kOptionalType:
      return text("optional({})", type_name(proto.optional_type().elem_type()));
    case onnx::TypeProto::kMapType:
      return text("map({},{})", element_name(proto.map_type().key_type()),
                  type_name(proto.map_type().value_type()));
    default:
      return "";
  }
}

}  // namespace

std::string onnx_type_name(const Type& type) {
  onnx::TypeProto proto;
  store(type, proto);
  return type_name(proto);
}

void restore(const std::string& bytes, google::protobuf::MessageLite& proto) {
  if (!proto.ParseFromString(bytes)) fail("cannot restore a {}", std::string(proto.GetTypeName()));
}

DType dtype_from_onnx(int64_t code) {
  if (code <= 0 || code > static_cast<int>(kLastDType)) fail("element type {} is not known", code);
  return static_cast<DType>(code);
}

Type type_from(const onnx::TypeProto& proto) {
  if (proto.value_case() == onnx::TypeProto::VALUE_NOT_SET) return {};
  if (!proto.has_tensor_type()) return {.container = proto.SerializeAsString()};
  const onnx::TypeProto::Tensor& tensor = proto.tensor_type();
  Type type;
  if (tensor.elem_type() != 0) type.dtype = dtype_from_onnx(tensor.elem_type());
  if (!tensor.has_shape()) return type;
  if (tensor.shape().dim_size() > limits::kRank) {
    fail("rank {} is past the limit of {}", tensor.shape().dim_size(), limits::kRank);
  }
  type.shape.emplace();
  for (const auto& dim : tensor.shape().dim()) type.shape->push_back(dim_from(dim));
  return type;
}

void store(const Type& type, onnx::TypeProto& proto) {
  proto.Clear();
  if (!type.is_tensor()) {
    restore(type.container, proto);
    return;
  }
  proto.mutable_tensor_type()->set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const Dim& dim : *type.shape) {
    auto& stored = *shape.add_dim();
    if (dim.is_constant())
      stored.set_dim_value(dim.value());
    else if (const std::string* name = dim.name())
      stored.set_dim_param(*name);
  }
}

Tensor tensor_from(const onnx::TensorProto& proto) {
  const DType dtype = dtype_from_onnx(proto.data_type());
  const Sizes shape(proto.dims().begin(), proto.dims().end());
  if (dtype == DType::String) {
    return Tensor::of_strings(shape, {proto.string_data().begin(), proto.string_data().end()});
  }
  if (proto.has_raw_data()) return unpack(dtype, shape, proto.raw_data(), 1);
  switch (dtype) {
    case DType::Float32:
    case DType::Complex64:
      return unpack(dtype, shape, proto.float_data(), 4);
    case DType::Float64:
    case DType::Complex128:
      return unpack(dtype, shape, proto.double_data(), 8);
    case DType::Int64:
      return unpack(dtype, shape, proto.int64_data(), 8);
    case DType::UInt32:
    case DType::UInt64:
      return unpack(dtype, shape, proto.uint64_data(), element_size(dtype));
    default:
      return unpack(dtype, shape, proto.int32_data(), std::max<size_t>(element_size(dtype), 1));
  }
}

Tensor tensor_from(const onnx::SparseTensorProto& proto) {
  const Tensor values = tensor_from(proto.values());
  const Sizes shape(proto.dims().begin(), proto.dims().end());
  if (!is_byte_sized(values.dtype())) fail("sparse tensors of {} are not supported", name_of(values.dtype()));
  if (element_count(shape) == 0 && values.size() > 0) fail("it has values, but its shape has no room");
  std::vector<int64_t> positions;
  if (values.size() > 0) positions = flat_positions(tensor_from(proto.indices()), shape, values.size());
  return TensorStorage::deferred(values.dtype(), shape, [=] {
    Tensor dense(values.dtype(), shape);
    const size_t width = element_size(values.dtype());
    std::ranges::fill(dense.mutable_bytes(), std::byte{0});
    for (size_t i = 0; i < positions.size(); ++i) {
      std::memcpy(&dense.mutable_bytes()[positions[i] * width], &values.bytes()[i * width], width);
    }
    return dense;
  });
}

void store_type_and_shape(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
}

void store(const Tensor& tensor, onnx::TensorProto& proto) {
  store_type_and_shape(tensor, proto);
  if (tensor.dtype() == DType::String) {
    proto.mutable_string_data()->Assign(tensor.strings().begin(), tensor.strings().end());
    return;
  }
  const Tensor source = TensorStorage::transient(tensor);
  proto.set_raw_data(
      std::string_view(reinterpret_cast<const char*>(source.bytes().data()), source.byte_size()));
}

Attribute attribute_from(const AttributeProto& proto,
                         FunctionRef<Tensor(const onnx::TensorProto&)> read_tensor) {
  const auto value = [&]() -> AttributeValue {
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name(), proto.type()};
    switch (kind_of(proto)) {
      case AttributeProto::INT:
        return proto.i();
      case AttributeProto::FLOAT:
        return proto.f();
      case AttributeProto::STRING:
        return proto.s();
      case AttributeProto::TENSOR:
        return read_tensor(proto.t());
      case AttributeProto::INTS:
        return Ints(proto.ints().begin(), proto.ints().end());
      case AttributeProto::FLOATS:
        return std::vector<float>(proto.floats().begin(), proto.floats().end());
      case AttributeProto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      default:
        return EncodedAttribute{proto.SerializeAsString()};
    }
  };
  return {proto.name(), value(), proto.doc_string()};
}

void store(const Attribute& attribute, AttributeProto& proto) {
  std::visit(AttributeStorer{proto}, attribute.value);
  proto.set_name(attribute.name);
  if (!attribute.doc.empty()) proto.set_doc_string(attribute.doc);
}

Tensor constant_from(const Attributes& attributes) {
  if (std::ranges::distance(attributes) != 1) return {};
  if (const auto* tensor = attributes.find<Tensor>("value")) return *tensor;
  if (const auto* number = attributes.find<int64_t>("value_int")) return Tensor::of<int64_t>({}, {*number});
  if (const auto* number = attributes.find<float>("value_float")) return Tensor::of<float>({}, {*number});
  if (const auto* word = attributes.find<std::string>("value_string")) return Tensor::of_strings({}, {*word});
  if (const auto* list = attributes.find<Ints>("value_ints")) return int64_list(*list);
  if (const auto* list = attributes.find<std::vector<float>>("value_floats")) {
    return Tensor::of<float>({std::ssize(*list)}, *list);
  }
  if (const auto* list = attributes.find<std::vector<std::string>>("value_strings")) {
    return Tensor::of_strings({std::ssize(*list)}, *list);
  }
  return {};
}

}  // namespace skewline
