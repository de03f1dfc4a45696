#include <cmath>

#include "base/fail.h"
#include "ir/dtype.h"
#include "ir/wrap.h"
#include "ops/axes.h"
#include "ops/families/recode.h"

namespace skewline {
namespace {

void broadcast_inputs(const OpView& op, Facts& result, DType dtype) {
  result.dtype = dtype;
  std::optional<Shape> shape = op[0].shape;
  for (size_t slot = 1; slot < op.input_count() && shape; ++slot) {
    if (op.has(slot))
      shape = op[slot].shape ? std::optional(broadcast_shapes(*shape, *op[slot].shape)) : std::nullopt;
  }
  result.shape = std::move(shape);
}

void like_first(const OpView& op, std::span<Facts> out) { broadcast_inputs(op, out[0], op[0].dtype); }
void like_second(const OpView& op, std::span<Facts> out) { broadcast_inputs(op, out[0], op[1].dtype); }
void predicate(const OpView& op, std::span<Facts> out) { broadcast_inputs(op, out[0], DType::Bool); }

/// For operators whose other inputs may not enlarge the first.
void shaped_by_first(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype, op[0].shape}};
  for (size_t slot = 1; slot < op.input_count(); ++slot) {
    if (!op.has(slot) || !op[0].sizes() || !op[slot].sizes()) continue;
    const bool is_lone_bound = op.node.is("Clip") && product(*op[slot].shape) == 1;
    if (!is_lone_bound && !broadcasts_into(op[slot], op[0]))
      fail("{} does not fit {}", op[slot].to_string(), op[0].to_string());
  }
}

using Combine = Dim (*)(std::span<const Dim> operands);

/// What a tensor of that type holds, which is less than the number after an overflow.
Dim held_as(DType dtype, const Dim& number) {
  if (dtype == DType::Int32) return wrapped_to_int32(number);
  // Sums and products of sizes stay within int64. With factors as large as a hash has, they do not.
  const auto at = [&](double size) { return number.estimate([=](const std::string&) { return size; }); };
  const bool fits = number.is_constant() || std::max(std::abs(at(0)), std::abs(at(2))) <= UINT32_MAX;
  return fits ? number : Dim::unknown();
}

/// Adds symbolic evaluation, for the arithmetic that computes shapes.
template <OpInfo::Infer infer, Combine combine>
void following(const OpView& op, std::span<Facts> out) {
  infer(op, out);
  const auto sizes = out[0].sizes();
  if (!sizes || (!is_index(out[0].dtype) && out[0].dtype != DType::Bool)) return;
  const Dim count = product(*out[0].shape);
  for (size_t slot = 0; slot < op.input_count(); ++slot) {
    const auto& elements = op[slot].elements;
    if (!elements || (elements->size() != 1 && count != std::ssize(*elements))) return;
  }
  std::vector<Dim> elements;
  std::vector<Dim> operands(op.input_count());
  for (int64_t i = 0; i < count.value(); ++i) {
    for (size_t slot = 0; slot < operands.size(); ++slot)
      operands[slot] = (*op[slot].elements)[i % op[slot].elements->size()];
    elements.push_back(held_as(out[0].dtype, combine(operands)));
  }
  out[0].elements = std::move(elements);
}

Dim truth(bool proved, bool refuted) { return proved || refuted ? Dim(proved ? 1 : 0) : Dim::unknown(); }

Dim add(std::span<const Dim> x) { return x[0] + x[1]; }
Dim subtract(std::span<const Dim> x) { return x[0] - x[1]; }
Dim multiply(std::span<const Dim> x) { return x[0] * x[1]; }
Dim negate(std::span<const Dim> x) { return x[0] * -1; }
Dim same(std::span<const Dim> x) { return x[0]; }
Dim equal(std::span<const Dim> x) { return truth(x[0] == x[1], x[0].differs_from(x[1])); }
Dim less(std::span<const Dim> x) { return truth(x[1].at_least(x[0] + 1), x[0].at_least(x[1])); }
Dim greater(std::span<const Dim> x) { return truth(x[0].at_least(x[1] + 1), x[1].at_least(x[0])); }
Dim less_or_equal(std::span<const Dim> x) { return 1 - greater(x); }
Dim greater_or_equal(std::span<const Dim> x) { return 1 - less(x); }
Dim invert(std::span<const Dim> x) { return 1 - x[0]; }

Dim divide(std::span<const Dim> x) {
  if (const auto exact = Dim::divide_exactly(x[0], x[1])) return *exact;
  // Div rounds towards zero, which is down only for what is not negative.
  return x[1].is_constant() && x[1].value() > 0 && x[0].at_least(0) ? Dim::floor_divide(x[0], x[1].value())
                                                                    : Dim::unknown();
}

Dim modulo(std::span<const Dim> x) {
  return x[0].at_least(0) && x[1].at_least(1) ? x[0] - divide(x) * x[1] : Dim::unknown();
}

Dim minimum(std::span<const Dim> x) {
  Dim least = x[0];
  for (const Dim& other : x.subspan(1)) least = Dim::min(least, other);
  return least;
}

Dim maximum(std::span<const Dim> x) {
  Dim most = x[0];
  for (const Dim& other : x.subspan(1)) most = most + other - Dim::min(most, other);
  return most;
}

Dim select(std::span<const Dim> x) {
  if (x[0].is_constant()) return x[0] == 0 ? x[2] : x[1];
  return x[1] == x[2] ? x[1] : Dim::unknown();
}

void cast_type(const OpView& op, std::span<Facts> out) {
  const int64_t code = op.node.attributes.integer("to", 0);
  if (code <= 0 || code > static_cast<int>(kLastDType)) fail("element type {} is not known", code);
  out[0] = {{static_cast<DType>(code), op[0].shape}};
}

Dim to_bool(std::span<const Dim> x) { return truth(x[0].differs_from(0), x[0] == 0); }

void cast(const OpView& op, std::span<Facts> out) {
  const bool is_test = op.node.attributes.integer("to", 0) == static_cast<int>(DType::Bool);
  (is_test ? following<cast_type, to_bool> : following<cast_type, same>)(op, out);
}

void bit_cast(const OpView& op, std::span<Facts> out) {
  cast_type(op, out);
  if (op[0].is_tensor() && bit_width(op[0].dtype) != bit_width(out[0].dtype))
    fail("{} and {} differ in width", name_of(op[0].dtype), name_of(out[0].dtype));
}

void cast_like(const OpView& op, std::span<Facts> out) { out[0] = {{op[1].dtype, op[0].shape}}; }

}  // namespace

std::vector<OpInfo> elementwise_ops() {
  std::vector<OpInfo> ops = {
      {"Add", following<like_first, add>},
      {"Sub", following<like_first, subtract>},
      {"Mul", following<like_first, multiply>},
      {"Div", following<like_first, divide>},
      {"Mod", following<like_first, modulo>},
      {"Neg", following<like_first, negate>},
      {"Min", following<like_first, minimum>},
      {"Max", following<like_first, maximum>},
      {"Not", following<like_first, invert>},
      {"And", following<like_first, multiply>},
      {"Equal", following<predicate, equal>},
      {"Less", following<predicate, less>},
      {"Greater", following<predicate, greater>},
      {"LessOrEqual", following<predicate, less_or_equal>},
      {"GreaterOrEqual", following<predicate, greater_or_equal>},
      {"Where", following<like_second, select>},
      {"Cast", cast},
      {"Clip", shaped_by_first},
      {"PRelu", shaped_by_first},
      {"IsNaN", predicate},
      {"IsInf", predicate},
  };
  for (const std::string_view type : {"Abs",        "Acos",
                                      "Acosh",      "Asin",
                                      "Asinh",      "Atan",
                                      "Atanh",      "BitShift",
                                      "BitwiseAnd", "BitwiseNot",
                                      "BitwiseOr",  "BitwiseXor",
                                      "Ceil",       "Celu",
                                      "Cos",        "Cosh",
                                      "Elu",        "Erf",
                                      "Exp",        "Floor",
                                      "Gelu",       "HardSigmoid",
                                      "HardSwish",  "LeakyRelu",
                                      "Log",        "Mean",
                                      "Mish",       "Or",
                                      "Pow",        "Reciprocal",
                                      "Relu",       "Round",
                                      "Selu",       "Shrink",
                                      "Sigmoid",    "Sign",
                                      "Sin",        "Sinh",
                                      "Softplus",   "Softsign",
                                      "Sqrt",       "Sum",
                                      "Swish",      "Tan",
                                      "Tanh",       "ThresholdedRelu",
                                      "Xor"}) {
    ops.push_back({type, like_first});
  }
  for (OpInfo& info : ops) info.trait = Trait::Elementwise;
  ops.insert(ops.end(), {{"CastLike", cast_like}, {"BitCast", bit_cast}, {kRecode, cast_type}});
  return ops;
}

}  // namespace skewline
