#pragma once

#include "rewrite/builder.h"

// Builds what every spelling of a quantized product comes to. Scales and biases follow the integer sums as
// plain arithmetic, which `quantized_folding_rules` takes into the product where they vary only by column.
namespace skewline::cpu {

/// Codes of int8 or uint8, and their grid. The scale and the zero point may be null.
struct Factor {
  Value* codes;
  Value* scale;
  Value* zero;
};

bool is_8_bits(const Value* value);
/// Whether the value provably has one element.
bool is_single(const Value* value);

/// The same number as a code of uint8, whose zero point is then 128 more if it was of int8.
Value* as_unsigned(Value* codes, Builder& b);

/// Whether the types are right, and enough is known of the shapes.
bool can_multiply(const Factor& data, const Factor& weights);
bool can_convolve(const Factor& data, const Factor& weights);

/// Whether `multiply` makes a kQuantizedMatMul, and not a product of int32.
bool suits_integer_kernel(const Factor& data, const Factor& weights);

/// The sums of MatMulInteger, with the bias if there is one. If the weights have a scale, they are scaled.
/// `is_transposed` is for a matrix of weights with a row for each column.
Value* multiply(Factor data, Factor weights, Value* integer_bias, bool is_transposed, Builder& b);

/// The same for a convolution with the attributes of the root, which adds `bias` last. Its data and its
/// result have their channels last only if the root says so.
Value* convolve(Factor data, Factor weights, Value* integer_bias, Value* bias, Builder& b);

}  // namespace skewline::cpu
