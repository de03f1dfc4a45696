#include "backends/ort/guards/repairs.h"

#include <ranges>

#include "backends/ort/guards/contributed.h"
#include "backends/ort/guards/stand_ins.h"
#include "base/fail.h"
#include "ir/elements.h"
#include "ops/checks.h"
#include "ops/windows.h"

namespace skewline::ort {
namespace {

/// The library refuses SAME with dilations, shifts its windows where a stride is longer than they are, and
/// gives a ConvTranspose another size than it should.
void make_pads_explicit(Node& node) {
  if (!node.attributes.string("auto_pad", "NOTSET").starts_with("SAME")) return;
  const std::vector<WindowAxis> axes = window_axes(OpView(node));
  const auto is_fixed = [](const WindowAxis& axis) {
    return axis.pad_before.is_constant() && axis.pad_after.is_constant();
  };
  if (axes.empty() || !std::ranges::all_of(axes, is_fixed)) return;
  Ints pads;
  Ints added;
  for (const WindowAxis& axis : axes) pads.push_back(axis.pad_before.value());
  for (const WindowAxis& axis : axes) {
    pads.push_back(std::max<int64_t>(axis.pad_after.value(), 0));
    added.push_back(pads.back() - axis.pad_after.value());
  }
  for (const char* name : {"auto_pad", "output_shape", "ceil_mode"}) node.attributes.erase(name);
  node.attributes.set("pads", pads);
  if (node.is("ConvTranspose")) node.attributes.set("output_padding", added);
}

/// Its kernel for float16 truncates where it should round.
void quantize_in_float32(Node& node) {
  for (const size_t slot : {0, 1}) {
    if (node.input(slot)->dtype != DType::Float16) continue;
    const Operator cast{.type = "Cast",
                        .version = node.version,
                        .attributes = {{"to", static_cast<int64_t>(DType::Float32)}}};
    node.set_input(slot, add_beside(node, cast, {node.input(slot)}).output());
  }
}

/// The library gives a scalar one coordinate, where it has none.
void drop_coordinate_of_scalar(Node& node) {
  if (node.input(0)->rank() != 0) return;
  Value* found = add_beside(node, node, node.inputs()).output();
  found->shape.reset();
  Value* none = node.graph().add_constant(int64_list({}));
  node.output()->replace_uses_with(
      add_beside(node, {.type = "Gather", .version = node.version}, {found, none}).output());
  node.graph().erase(node);
}

/// The library's default is en_US.UTF-8, which many containers lack. This one has the same cases of letters.
void choose_locale(Node& node) {
  if (node.attributes.string("locale", "").empty()) node.attributes.set("locale", std::string("C.UTF-8"));
}

/// Makes the request fail unless the sizes in `list` are positive, from the one at `first`.
Value* checked_sizes(const Node& node, Value* list, int64_t first, std::string_view what) {
  const std::string complaint = text("ONNX Runtime cannot run {} on {}", node.describe(), what);
  Node& check = add_beside(node,
                           {.type = std::string(kPositiveSizes),
                            .version = node.version,
                            .attributes = {{"first", first}, {"complaint", complaint}}},
                           {list});
  check.name = node.name;
  return check.output();
}

/// The library ends the process, or returns what lay in its memory, if one of these axes is empty. It
/// reshapes without a copy.
void refuse_if_empty(Node& node, size_t slot, int64_t first_axis) {
  Value* data = node.input(slot);
  const auto has_elements = [](const Dim& size) { return size.at_least(1); };
  if (data->shape && std::ranges::all_of(*data->shape | std::views::drop(first_axis), has_elements)) return;
  Value* sizes = add_beside(node, {.type = "Shape", .version = node.version}, {data}).output();
  Value* checked = checked_sizes(node, sizes, first_axis, "an input of the shape");
  Value* same = add_beside(node, {.type = "Reshape", .version = node.version}, {data, checked}).output();
  same->set_facts(*data);
  node.set_input(slot, same);
}

void guard_sizes(Node& node) {
  if (node.is("ConvTranspose")) refuse_if_empty(node, 0, 2);
  if (node.is("Unique") && node.attributes.find("axis") && node.input(0)->dtype == DType::String)
    refuse_if_empty(node, 0, 0);
  if (node.is("MatMulInteger") || node.is("QLinearMatMul"))
    refuse_if_empty(node, node.is("MatMulInteger") ? 1 : 3, 0);
}

void repair(Node& node, int opset) {
  // An earlier repair may have told the type of an operand.
  if (!std::ranges::all_of(node.outputs(),
                           [](const Value* result) { return result->is_known() && result->shape; }))
    update_facts(node);
  if (!node.is_standard()) return repair_contributed(node, opset);
  guard_sizes(node);
  if (node.is("QuantizeLinear"))
    quantize_in_float32(node);
  else if (node.is("StringNormalizer"))
    choose_locale(node);
  else if (node.is("NonZero"))
    drop_coordinate_of_scalar(node);
  else if (node.is("Conv") || node.is("ConvTranspose") || node.is("ConvInteger") || node.is("QLinearConv") ||
           node.is("MaxPool") || node.is("AveragePool"))
    make_pads_explicit(node);
}

}  // namespace

void repair_nodes(Module& part) {
  part.graph->for_each_graph([&](Graph& graph) {
    for (Node* node : graph.nodes()) repair(*node, part.opset());
    graph.sort();
    graph.drop_unused_constants();
  });
}

}  // namespace skewline::ort
