#include "backends/ort/guards/agreement.h"

#include <cmath>
#include <map>

#include "backends/cpu/elementwise/element_ops.h"
#include "backends/cpu/kernels/element_types.h"
#include "ir/elements.h"

namespace skewline::ort {
namespace {

template <class Predicate>
bool is_constant_where(const Value* value, Predicate holds) {
  const auto numbers = value && value->is_constant() ? numbers_of(value->tensor) : std::nullopt;
  return numbers && std::ranges::all_of(*numbers, holds);
}

bool always(const Node&) { return true; }

/// The library keeps float32 between nodes of half precision, so their rounding depends on their neighbours.
bool has_no_halves(const Node& node) {
  return !cpu::is_half(node.input(0)->dtype) && !cpu::is_half(node.output()->dtype);
}

/// Even unoptimized, it drops the first of two Casts where that changes the result.
bool is_lone_cast(const Node& node) { return has_no_halves(node) && !node.input(0)->producer("Cast"); }

/// Dividing an integer by 0, or the least one by -1, ends the process.
bool divides_safely(const Node& node) {
  return cpu::has_wide_float_data(node) ||
         (has_no_halves(node) &&
          is_constant_where(node.input(1), [](double divisor) { return divisor >= 1; }));
}

/// It adds the two sides, which loses the sign of a zero.
bool selects_no_floats(const Node& node) {
  return !is_float(node.output()->dtype) && bit_width(node.output()->dtype) >= 32;
}

/// It ignores a bound that is NaN.
bool has_constant_bounds(const Node& node) { return cpu::clamp_bounds(node).has_value(); }

bool slices_forwards(const Node& node) {
  return !node.input(4) || is_constant_where(node.input(4), [](double step) { return step > 0; });
}

bool has_no_short_part(const Node& node) { return !node.attributes.find("num_outputs"); }

bool only_adds_a_constant_border(const Node& node) {
  return node.attributes.string("mode", "constant") == "constant" &&
         is_constant_where(node.input(1), [](double amount) { return amount >= 0; });
}

/// It refuses an empty tensor times a vector, and one matrix times an empty batch.
bool multiplies_stacks(const Node& node) {
  const Value& left = *node.input(0);
  const Value& right = *node.input(1);
  for (int axis = -right.rank(); left.shape && axis < -2; ++axis) {
    const Dim own = -axis > left.rank() ? 1 : left.dim(axis);
    if (own != right.dim(axis) && !own.differs_from(1) && !right.dim(axis).at_least(1)) return false;
  }
  return cpu::has_wide_float_data(node) && left.rank() != 1 && right.rank() != 1;
}

/// Where there is nothing to sum, it forgets `beta`.
bool adds_plainly(const Node& node) { return node.attributes.real("beta", 1) == 1; }

/// Its float pools lose NaN and negative infinity.
bool pools_bytes(const Node& node) { return is_integer(node.input(0)->dtype) && has_plain_window(node); }

/// Coordinates are then exact in float32.
bool repeats_by_powers_of_two(const Node& node) {
  const auto is_power_of_two = [](double scale) {
    int exponent = 0;
    return scale >= 1 && std::frexp(scale, &exponent) == 0.5;
  };
  const std::string mode = node.attributes.string("coordinate_transformation_mode", "half_pixel");
  return node.attributes.string("mode", "nearest") == "nearest" &&
         (mode == "asymmetric" || mode == "half_pixel") && !node.input(3) && !node.attributes.find("axes") &&
         is_constant_where(node.input(2), is_power_of_two);
}

bool is_float32_or_index(const Node& node) {
  return node.input(0)->dtype == DType::Float32 || is_index(node.input(0)->dtype);
}
bool is_float32(const Node& node) { return node.input(0)->dtype == DType::Float32; }
bool has_float_operands(const Node& node) {
  return cpu::has_wide_float_data(node) && cpu::is_wide_float(node.input(1)->dtype);
}

struct Agreement {
  std::vector<std::string_view> types;
  bool (*holds)(const Node&);
};

/// The library refuses zero points by row, and those of filters that differ.
bool has_usual_zero_points(const Node& node) {
  const auto is_single = [](const Value* zeros) {
    return !zeros || (zeros->shape && product(*zeros->shape) == 1);
  };
  const Value* zeros = node.input(node.type.ends_with("Integer") ? 3 : 5);
  if (!is_single(node.input(2))) return false;
  if (is_single(zeros) || node.type.find("MatMul") != std::string::npos) return true;
  const auto numbers =
      node.is("QLinearConv") && zeros->is_constant() ? numbers_of(zeros->tensor) : std::nullopt;
  return numbers && std::ranges::adjacent_find(*numbers, std::not_equal_to()) == numbers->end();
}

/// Without VNNI its products with signed weights saturate, unless an optimizer has made those unsigned.
bool multiplies_exactly(const Node& node) {
  return node.input(node.type.ends_with("Integer") ? 1 : 3)->dtype == DType::UInt8 &&
         has_usual_zero_points(node);
}

/// An operator that is not listed is not trusted. Neither is a type for which the library may lack a kernel.
std::vector<Agreement> agreements() {
  return {
      {{"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Shape", "Size", "Transpose", "Concat",
        "Gather", "GatherElements", "And", "Or", "Xor", "Not"},
       always},
      {{"Add", "Sub", "Mul", "Neg", "Abs", "Min", "Max", "Equal", "Less", "LessOrEqual", "Greater",
        "GreaterOrEqual", "Expand", "Tile"},
       is_float32_or_index},
      {{"Sum",   "Relu", "LeakyRelu", "HardSigmoid", "HardSwish",  "Gelu",       "Softplus",
        "Tanh",  "Exp",  "Log",       "Sqrt",        "Reciprocal", "Sin",        "Cos",
        "Floor", "Ceil", "Round",     "IsNaN",       "Softmax",    "LogSoftmax", "Trilu"},
       is_float32},
      {{"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}, always},
      {{"MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"}, multiplies_exactly},
      {{"ConstantOfShape"}, has_no_halves},
      {{"Cast"}, is_lone_cast},
      {{"Div"}, divides_safely},
      {{"Pow"}, has_float_operands},
      {{"Where"}, selects_no_floats},
      {{"Clip"}, has_constant_bounds},
      {{"Slice"}, slices_forwards},
      {{"Split"}, has_no_short_part},
      {{"Pad"}, only_adds_a_constant_border},
      {{"MatMul"}, multiplies_stacks},
      {{"Gemm"}, adds_plainly},
      {{"Conv", "ConvTranspose"}, has_plain_window},
      {{"MaxPool"}, pools_bytes},
      {{"Resize"}, repeats_by_powers_of_two},
  };
}

}  // namespace

bool has_plain_window(const Node& node) {
  return !node.attributes.string("auto_pad", "NOTSET").starts_with("SAME") &&
         node.attributes.integer("ceil_mode", 0) == 0;
}

bool agrees_with_our_kernel(const Node& node) {
  static const auto kTable = [] {
    std::map<std::string_view, bool (*)(const Node&)> table;
    for (const Agreement& agreement : agreements()) {
      for (const std::string_view type : agreement.types) table.emplace(type, agreement.holds);
    }
    return table;
  }();
  const auto found = kTable.find(node.type);
  return node.is_standard() && found != kTable.end() && found->second(node);
}

}  // namespace skewline::ort
