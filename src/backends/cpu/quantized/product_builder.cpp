#include "backends/cpu/quantized/product_builder.h"

#include "backends/cpu/lower/definitions.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "ops/quantized.h"

namespace skewline::cpu {
namespace {

constexpr int kMaxImageRank = 5;

bool is_well_typed(const Factor& factor) {
  return is_8_bits(factor.codes) &&
         (!factor.scale || (factor.scale->dtype == DType::Float32 && factor.scale->shape)) &&
         (!factor.zero || (factor.zero->dtype == factor.codes->dtype && factor.zero->shape));
}

bool is_per_tensor(const Factor& factor) {
  return (!factor.scale || is_single(factor.scale)) && (!factor.zero || is_single(factor.zero));
}

Factor as_unsigned(const Factor& data, Builder& b) {
  if (data.codes->dtype == DType::UInt8) return data;
  const auto known = data.zero ? single_number(data.zero->tensor) : 0.0;
  return {cpu::as_unsigned(data.codes, b), data.scale,
          known ? b.scalar(DType::UInt8, *known + 128) : cpu::as_unsigned(data.zero, b)};
}

/// A parameter of one element must not add axes to what it is broadcast with.
Value* without_axes(Value* parameter, Builder& b) {
  return parameter && parameter->rank() > 0 && is_single(parameter) ? b.reshape(parameter, {}) : parameter;
}

/// A list in the data's grid has an element for each row.
Value* along_rows(Value* parameter, Builder& b) {
  parameter = without_axes(parameter, b);
  return parameter && parameter->rank() == 1 ? b.unsqueeze(parameter, {1}) : parameter;
}

Value* scaled(Value* sums, Value* integer_bias, Value* data_scale, Value* weight_scale, Builder& b) {
  if (integer_bias) sums = b.op("Add", {sums, integer_bias});
  if (!weight_scale) return sums;
  Value* scale = b.op("Mul", {along_rows(data_scale, b), without_axes(weight_scale, b)});
  return b.op("Mul", {cast(sums, DType::Float32, b), scale});
}

/// For zero points by row or by batch, and for factors that are broadcast or are lists.
Value* multiply_in_int32(const Factor& data, const Factor& weights, bool is_transposed, Builder& b) {
  const auto centred = [&](Value* codes, Value* zero) {
    Value* wide = cast(codes, DType::Int32, b);
    return zero ? b.op("Sub", {wide, cast(zero, DType::Int32, b)}) : wide;
  };
  Value* right = is_transposed ? b.transpose(weights.codes, {1, 0}) : weights.codes;
  return b.op("MatMul",
              {centred(data.codes, along_rows(data.zero, b)), centred(right, without_axes(weights.zero, b))});
}

}  // namespace

bool is_8_bits(const Value* value) { return value->dtype == DType::UInt8 || value->dtype == DType::Int8; }
bool is_single(const Value* value) { return value->shape && product(*value->shape) == 1; }

Value* as_unsigned(Value* codes, Builder& b) {
  return codes->dtype == DType::Int8 ? b.op(kFlipSign, {codes}) : codes;
}

bool can_multiply(const Factor& data, const Factor& weights) {
  return is_well_typed(data) && is_well_typed(weights);
}

bool can_convolve(const Factor& data, const Factor& weights) {
  const auto is_list = [](const Value* parameter) { return !parameter || parameter->rank() <= 1; };
  const int rank = weights.codes->rank();
  return can_multiply(data, weights) && is_per_tensor(data) && is_list(weights.scale) &&
         is_list(weights.zero) && rank > 2 && rank <= kMaxImageRank;
}

bool suits_integer_kernel(const Factor& data, const Factor& weights) {
  const Value& left = *data.codes;
  const Value& right = *weights.codes;
  const bool pairs_up = right.rank() > 2 && left.rank() == right.rank() &&
                        std::equal(right.shape->begin(), right.shape->end() - 2, left.shape->begin());
  return (right.rank() == 2 || pairs_up) && left.shape && (!data.zero || is_single(data.zero)) &&
         (!weights.zero || is_single(weights.zero) || weights.zero->rank() == 1);
}

Value* multiply(Factor data, Factor weights, Value* integer_bias, bool is_transposed, Builder& b) {
  Value* sums = nullptr;
  if (suits_integer_kernel(data, weights)) {
    data = as_unsigned(data, b);
    sums = b.op(kQuantizedMatMul, {data.codes, weights.codes, data.zero, weights.zero},
                {{"transposed", int64_t{is_transposed}}});
  } else {
    sums = multiply_in_int32(data, weights, is_transposed, b);
  }
  return scaled(sums, integer_bias, data.scale, weights.scale, b);
}

Value* convolve(Factor data, Factor weights, Value* integer_bias, Value* bias, Builder& b) {
  Attributes attributes = b.root().attributes;
  const bool is_last = attributes.integer("channels_last", 0) != 0;
  attributes.erase("channels_last");
  const Ints order = channels_last_order(weights.codes->rank());
  data = as_unsigned(data, b);
  Value* image = is_last ? data.codes : b.transpose(data.codes, order);
  Value* result = scaled(b.op(kQuantizedConv, {image, weights.codes, data.zero, weights.zero}, attributes),
                         integer_bias, data.scale, weights.scale, b);
  if (bias) result = b.op("Add", {result, bias});
  return is_last ? result : b.transpose(result, inverse_permutation(order));
}

}  // namespace skewline::cpu
