#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/lower/definitions.h"
#include "ops/axes.h"
#include "ops/families/recode.h"

// The types of eight bits and fewer that have no arithmetic.
namespace skewline::cpu {
namespace {

bool is_narrow(DType dtype) { return dtype > DType::BFloat16; }
bool is_minifloat(DType dtype) {
  return (dtype >= DType::Float8E4M3FN && dtype <= DType::Float8E5M2FNUZ) || dtype == DType::Float4E2M1;
}
bool is_number(DType dtype) {
  return is_narrow(dtype) || is_float(dtype) || is_integer(dtype) || dtype == DType::Bool;
}

bool casts_narrow_type(const Node& node) {
  const DType from = node.input(0)->dtype;
  const DType to = node.output()->dtype;
  return is_number(from) && is_number(to) && (is_narrow(from) || is_narrow(to));
}

/// Float64 holds every number of the other floats, so it is rounded only once.
Replacement cast_through_floats(Node& node, Builder& b) {
  Value* x = node.input(0);
  if (is_narrow(x->dtype)) x = b.op(kRecode, {x}, {{"to", static_cast<int64_t>(DType::Float32)}});
  const DType to = node.output()->dtype;
  return is_narrow(to) ? b.op(kRecode, {cast(x, DType::Float64, b)}, node.attributes) : cast(x, to, b);
}

bool has_minifloat_codes(const Node& node) {
  const bool quantizes = node.is("QuantizeLinear");
  return is_minifloat((quantizes ? node.output() : node.input(0))->dtype) &&
         is_float((quantizes ? node.input(0) : node.output())->dtype) && node.input(0)->shape &&
         node.input(1)->shape;
}

/// A scale or a zero point, in float32 and in a shape that broadcasts against the data.
Value* beside_data(const Node& node, Value* parameter, Builder& b) {
  Value* x = node.input(0);
  parameter = cast(parameter, DType::Float32, b);
  if (product(*node.input(1)->shape) == 1 || x->rank() == 0) return b.reshape(parameter, {});
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 1), x->rank());
  if (const int64_t block = node.attributes.integer("block_size", 0); block > 0) {
    Value* blocks = b.op("Div", {count_up_to(size_of(x, axis, b), b), b.integers({block})});
    return b.op("Gather", {parameter, blocks}, {{"axis", axis}});
  }
  Ints sizes(x->rank() - axis, 1);
  sizes[0] = -1;
  return b.reshape(parameter, sizes);
}

Replacement spell_out_quantizer(Node& node, Builder& b) {
  Value* x = cast(node.input(0), DType::Float32, b);
  Value* scale = beside_data(node, node.input(1), b);
  Value* zero = node.input(2) ? beside_data(node, node.input(2), b) : nullptr;
  if (node.is("DequantizeLinear"))
    return cast(b.op("Mul", {zero ? b.op("Sub", {x, zero}) : x, scale}), node.output()->dtype, b);
  Value* steps = b.op("Div", {x, scale});
  return b.op("Cast", {zero ? b.op("Add", {steps, zero}) : steps},
              {{"to", static_cast<int64_t>(node.output()->dtype)},
               {"saturate", node.attributes.integer("saturate", 1)}});
}

}  // namespace

std::vector<Lowering> narrow_type_lowerings() {
  return {{"cast-through-floats", {"Cast"}, casts_narrow_type, cast_through_floats},
          {"spell-out-float-quantizer",
           {"QuantizeLinear", "DequantizeLinear"},
           has_minifloat_codes,
           spell_out_quantizer}};
}

}  // namespace skewline::cpu
