#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/conv/conv_weight_products.h"
#include "backends/cpu/conv/onednn.h"
#include "backends/cpu/gradients/trained_conv.h"
#include "base/fail.h"
#include "ops/windows.h"

namespace skewline::cpu {
namespace {

using namespace onednn;

/// The operands of both gradients.
struct Operands {
  Slot data;
  Slot weights;
  Slot gradient;
  Slot result;
};

/// oneDNN's own room, and after it that for the weights in the layout that it wants.
template <class Description>
std::pair<std::byte*, std::byte*> room_for(const Description& description, const Layout& weights,
                                           const Frame& frame) {
  const size_t own_bytes = round_up(description.scratchpad_desc().get_size(), kCacheLine);
  auto* room = frame.device().shared_scratch<std::byte>(own_bytes + weights.get_size());
  return {room, room + own_bytes};
}

Thunk plan_data_gradient(const Convolution& c, const Operands& slots,
                         const std::shared_ptr<const Queue>& queue) {
  const dnnl::convolution_backward_data::primitive_desc description(
      engine(), Convolution::kDirect, c.source, c.any_weights, c.result, c.strides, c.gaps, c.before, c.after,
      c.forward(dnnl::prop_kind::forward_training), c.attributes);
  return [=, primitive = dnnl::convolution_backward_data(description)](const Frame& frame) {
    queue->announce_threads();
    const auto [scratchpad, packed] = room_for(description, description.weights_desc(), frame);
    queue->reorder(c.plain_weights, frame.read<float>(slots.weights), description.weights_desc(), packed);
    primitive.execute(queue->stream(),
                      {{DNNL_ARG_DIFF_DST, memory_at(c.result, frame.read<float>(slots.gradient))},
                       {DNNL_ARG_WEIGHTS, memory_at(description.weights_desc(), packed)},
                       {DNNL_ARG_DIFF_SRC, memory_at(c.source, frame.write(slots.result))},
                       {DNNL_ARG_SCRATCHPAD, memory_at(description.scratchpad_desc(), scratchpad)}});
  };
}

Thunk plan_weight_gradient(const Window& window, int64_t groups, const Operands& slots,
                           const std::shared_ptr<const Queue>& queue) {
  const Convolution c(window, groups);
  const dnnl::convolution_backward_weights::primitive_desc description(
      engine(), Convolution::kDirect, c.source, c.any_weights, c.result, c.strides, c.gaps, c.before, c.after,
      c.forward(dnnl::prop_kind::forward_training), c.attributes);
  // oneDNN has only its reference loops for some forms, such as a kernel that is larger than the map, and
  // those are a hundred times slower.
  if (std::string_view(description.impl_info_str()).starts_with("ref"))
    return plan_conv_weight_products(window, groups, slots.data, slots.gradient, slots.result);
  return [=, primitive = dnnl::convolution_backward_weights(description)](const Frame& frame) {
    queue->announce_threads();
    const Layout layout = description.diff_weights_desc();
    const auto [scratchpad, packed] = room_for(description, layout, frame);
    primitive.execute(queue->stream(),
                      {{DNNL_ARG_SRC, memory_at(c.source, frame.read<float>(slots.data))},
                       {DNNL_ARG_DIFF_DST, memory_at(c.result, frame.read<float>(slots.gradient))},
                       {DNNL_ARG_DIFF_WEIGHTS, memory_at(layout, packed)},
                       {DNNL_ARG_SCRATCHPAD, memory_at(description.scratchpad_desc(), scratchpad)}});
    queue->reorder(layout, reinterpret_cast<const float*>(packed), c.plain_weights,
                   frame.write(slots.result));
  };
}

}  // namespace

Thunk plan_conv_gradient(const Node& node, const Shapes& shapes) try {
  const Operands slots{shapes.slot(node.input(0)), shapes.slot(node.input(1)), shapes.slot(node.input(2)),
                       shapes.slot(node.output())};
  if (shapes.count(node.input(0)) == 0 || shapes.count(node.input(2)) == 0) {
    return [slots, count = shapes.count(node.output())](const Frame& frame) {
      std::fill_n(frame.write<float>(slots.result), count, 0.0F);
    };
  }
  Window window(node, shapes);
  window.output_channels = shapes.sizes(node.input(1)).front();
  const int64_t groups = node.attributes.integer("group", 1);
  if (suits_trained_winograd(window, groups)) {
    return node.is(kConvDataGradient)
               ? plan_winograd_data_gradient(window, slots.weights, slots.gradient, slots.result)
               : plan_winograd_weight_gradient(window, slots.data, slots.gradient, slots.result);
  }
  const auto queue = std::make_shared<const Queue>(shapes.device().pool());
  queue->announce_threads();
  return node.is(kConvDataGradient) ? plan_data_gradient(Convolution(window, groups), slots, queue)
                                    : plan_weight_gradient(window, groups, slots, queue);
} catch (const dnnl::error& error) {
  fail("oneDNN cannot run it: {}", error.what());
}

}  // namespace skewline::cpu
