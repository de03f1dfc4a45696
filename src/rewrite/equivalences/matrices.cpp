#include <cmath>
#include <unordered_set>

#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "rewrite/equivalences/spellings.h"

// Picking and interpolating along an axis, as a product with a constant matrix.
namespace skewline {
namespace {

/// The work for each element grows with the axis.
constexpr int64_t kLongestAxis = 1024;

bool is_short(const Dim& size) {
  return size.is_constant() && size.value() > 0 && size.value() <= kLongestAxis;
}

bool all_numbers_are(const Value& constant, bool (*is_fine)(double)) {
  constexpr int64_t kMostScanned = 1 << 20;
  if (!constant.is_constant() || constant.tensor.size() > kMostScanned) return false;
  const auto numbers = numbers_of(constant.tensor);
  return numbers && std::ranges::all_of(*numbers, is_fine);
}

/// The zeros of a matrix would spread an infinity along the axis. Masks and inputs may well hold one, but the
/// result of a layer does only where the model has failed already.
bool comes_from_layers(const Value* start) {
  constexpr size_t kMostSeen = 512;
  static const std::unordered_set<std::string_view> kLayers{"Conv",    "ConvTranspose", "MatMul", "Gemm",
                                                            "Softmax", "Sigmoid",       "Tanh",   "Erf"};
  static const std::unordered_set<std::string_view> kKeepFinite{
      "Add",        "Sub",         "Mul",       "Relu",   "LeakyRelu", "PRelu",       "Clip",
      "Gelu",       "HardSigmoid", "HardSwish", "Concat", "Split",     "Slice",       "Gather",
      "Pad",        "Transpose",   "Resize",    "Expand", "MaxPool",   "AveragePool", "GlobalAveragePool",
      "ReduceMean", "DepthToSpace"};
  std::vector<const Value*> pending{start};
  std::unordered_set<const Value*> seen{start};
  while (!pending.empty() && seen.size() <= kMostSeen) {
    const Value& value = *pending.back();
    pending.pop_back();
    if (all_numbers_are(value, [](double number) { return std::isfinite(number); })) continue;
    const Node* node = value.producer();
    if (!node || !(node->is_standard() || is_view(*node))) return false;
    if (kLayers.contains(node->type) || node->type.ends_with("Normalization")) continue;
    const bool scales =
        node->is("Div") && all_numbers_are(*node->input(1), [](double by) { return by != 0; });
    const bool pads_finitely = !node->is("Pad") || std::isfinite(node->attributes.real("value", 0));
    if (!(scales || is_view(*node) || kKeepFinite.contains(node->type)) || !pads_finitely) return false;
    for (const Value* operand : node->operands()) {
      if (is_float(operand->dtype) && seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return pending.empty();
}

/// Row i of the matrix gives place i of the result's axis.
struct AxisMap {
  int64_t axis;
  Value* matrix;
};

/// For each output of the root, the maps that lead to it from `x`.
struct Mapped {
  Value* x;
  std::vector<std::vector<AxisMap>> outputs;
};

/// Nothing unless the indices lie within the axis, and both are short.
std::optional<AxisMap> picking(const Value& x, int64_t axis, const Ints& indices, Builder& b) {
  if (!is_short(x.dim(axis)) || !is_short(std::ssize(indices))) return std::nullopt;
  const int64_t size = x.dim(axis).value();
  std::vector<double> ones(indices.size() * size);
  for (int64_t row = 0; const int64_t index : indices) {
    if (index < -size || index >= size) return std::nullopt;
    ones[row++ * size + (index + size) % size] = 1;
  }
  return AxisMap{axis, float_tensor(x.dtype, {std::ssize(indices), size}, ones, b)};
}

std::optional<Mapped> read_slice(const Node& node, Builder& b) {
  Value* x = node.input(0);
  const auto ranges = slice_ranges(OpView(node));
  if (!ranges) return std::nullopt;
  std::vector<AxisMap> maps;
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    const auto& [start, count, step] = (*ranges)[axis];
    if (step == 1 && count == x->dim(axis)) continue;
    if (!start.is_constant() || !is_short(count)) return std::nullopt;
    Ints indices = axes_between(0, count.value());
    for (int64_t& index : indices) index = start.value() + index * step;
    const auto map = picking(*x, axis, indices, b);
    if (!map) return std::nullopt;
    maps.push_back(*map);
  }
  return Mapped{x, {maps}};
}

std::optional<Mapped> read_split_or_gather(const Node& node, Builder& b) {
  Mapped mapped{node.input(0), {}};
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 0), mapped.x->rank());
  for (int64_t start = 0; const Value* output : node.outputs()) {
    std::optional<Ints> indices = node.is("Gather") ? node.input(1)->integers() : std::nullopt;
    if (node.is("Split") && is_short(output->dim(axis))) {
      indices = axes_between(start, start + output->dim(axis).value());
      start += std::ssize(*indices);
    }
    const auto map = indices ? picking(*mapped.x, axis, *indices, b) : std::nullopt;
    if (!map) return std::nullopt;
    mapped.outputs.push_back({*map});
  }
  return mapped;
}

/// Whatever the mode, the matrix is what the node makes of the identity.
Value* resized_identity(const Node& node, int64_t axis, std::optional<double> scale, Builder& b) {
  const int64_t size = node.input(0)->dim(axis).value();
  std::vector<Value*> inputs = node.inputs();
  inputs[0] = picking(*node.input(0), axis, axes_between(0, size), b).value().matrix;
  const bool has_region = node.version >= 11;
  if (has_region && inputs[1]) inputs[1] = float_tensor(DType::Float32, {0}, {}, b);
  if (scale)
    inputs[has_region ? 2 : 1] = float_tensor(DType::Float32, {2}, {*scale, 1}, b);
  else
    inputs.at(3) = b.integers({node.output()->dim(axis).value(), size});
  Operator resize = node;
  resize.attributes.erase("axes");
  return b.node(std::move(resize), inputs).output();
}

std::optional<Mapped> read_resize(const Node& node, Builder& b) {
  Value* x = node.input(0);
  if (node.attributes.string("coordinate_transformation_mode", "").starts_with("tf_") ||
      node.attributes.string("keep_aspect_ratio_policy", "stretch") != "stretch")
    return std::nullopt;
  std::vector<std::optional<double>> scales(x->rank());
  if (!node.input(3) || node.input(3)->sizes() == Sizes{0}) {
    const Value* given = node.input(node.version >= 11 ? 2 : 1);
    const auto numbers = given && given->is_constant() ? numbers_of(given->tensor) : std::nullopt;
    const Ints axes = node.attributes.integers("axes", axes_between(0, x->rank()));
    if (!numbers || numbers->size() != axes.size()) return std::nullopt;
    for (size_t index = 0; index < axes.size(); ++index)
      scales[resolve_axis(axes[index], x->rank())] = (*numbers)[index];
  }
  std::vector<AxisMap> maps;
  for (int64_t axis = x->rank(); axis-- > 0;) {
    const Dim& size = node.output()->dim(axis);
    if (size == x->dim(axis) && scales[axis].value_or(1) == 1) continue;
    if (size == x->dim(axis) || !is_short(size) || !is_short(x->dim(axis))) return std::nullopt;
    maps.push_back({axis, resized_identity(node, axis, scales[axis], b)});
  }
  return Mapped{x, {maps}};
}

std::optional<Mapped> read_mapped(const Node& node, Builder& b) {
  const Value* x = node.input(0);
  const auto has_rank = [](const Value* value) { return value->shape.has_value(); };
  if (!is_float(x->dtype) || !has_rank(x) || !std::ranges::all_of(node.outputs(), has_rank) ||
      !comes_from_layers(x))
    return std::nullopt;
  return node.is("Resize")  ? read_resize(node, b)
         : node.is("Slice") ? read_slice(node, b)
                            : read_split_or_gather(node, b);
}

Value* mapped_by_product(Value* x, const AxisMap& map, Builder& b) {
  if (map.axis == x->rank() - 1) return b.op("MatMul", {x, b.transpose(map.matrix, {1, 0})});
  if (map.axis == x->rank() - 2) return b.op("MatMul", {map.matrix, x});
  Shape shape = *x->shape;
  const std::span<const Dim> sizes = shape;
  Value* rows =
      view(x, {product(sizes.first(map.axis)), sizes[map.axis], product(sizes.subspan(map.axis + 1))}, b);
  shape[map.axis] = map.matrix->dim(0);
  return view(b.op("MatMul", {map.matrix, rows}), shape, b);
}

/// Accelerators are best at this, where the axis is an image's channels.
Value* mapped_by_convolution(Value* x, const AxisMap& map, Builder& b) {
  if (map.axis != 1 || x->rank() != 4) return nullptr;
  return b.op("Conv", {x, view(map.matrix, {map.matrix->dim(0), map.matrix->dim(1), 1, 1}, b)},
              {{"kernel_shape", Ints{1, 1}}});
}

template <Value* (*apply)(Value*, const AxisMap&, Builder&)>
Replacement write_mapped(const Mapped& mapped, Builder& b) {
  std::vector<Value*> results;
  for (const std::vector<AxisMap>& maps : mapped.outputs) {
    Value* x = mapped.x;
    for (const AxisMap& map : maps) {
      if (!map.matrix->sizes() || !(x = apply(x, map, b)) || !x->shape) return {};
    }
    results.push_back(view(x, *b.root().output(results.size())->shape, b));
  }
  return results;
}

}  // namespace

RuleSet matrix_spellings() {
  return spellings<Mapped>("matrix", {"Slice", "Split", "Gather", "Resize"}, read_mapped,
                           {write_mapped<mapped_by_convolution>, write_mapped<mapped_by_product>});
}

}  // namespace skewline
