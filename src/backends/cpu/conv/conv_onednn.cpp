#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>

#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/conv/onednn.h"
#include "backends/cpu/elementwise/chain.h"
#include "backends/cpu/gradients/trained_conv.h"
#include "backends/cpu/vector/gemm.h"
#include "base/fail.h"
#include "ops/gradients/training_ops.h"

namespace skewline::cpu {
namespace {

using namespace onednn;

/// oneDNN picks a layout for each shape. Most shapes get the same, which one packing then serves.
WeightLayout layout_of(Layout layout) {
  const std::vector<uint8_t> description = layout.get_blob();
  const XXH128_hash_t hash = XXH3_128bits(description.data(), description.size());
  return {{"oneDNN"},
          {std::bit_cast<int64_t>(hash.low64), std::bit_cast<int64_t>(hash.high64)},
          layout.get_size()};
}

/// oneDNN's layouts pad the results of each group to whole vectors, and the inputs too if there are many.
size_t expected_bytes(const Sizes& filters, int64_t groups) {
  const int64_t lanes = panel_width() / 2;
  const int64_t inputs = filters[1] < lanes ? filters[1] : round_up(filters[1], lanes);
  return groups * round_up(divide_up(filters[0], groups), lanes) * inputs * volume(filters, 2) *
         sizeof(float);
}

Thunk plan_convolution(const ConvForm& form, const Shapes& shapes) try {
  const Window window(*form.conv, shapes);
  if (form.conv->attributes.find(kIsTrained) && suits_trained_winograd(window, form.groups())) {
    return plan_winograd_forward(window, shapes.slot(form.data()), shapes.slot(form.weights()),
                                 shapes.slot(form.bias()), shapes.slot(form.result));
  }
  const auto queue = std::make_shared<const Queue>(shapes.device().pool());
  queue->announce_threads();
  const Convolution description(window, form.groups());
  const auto conv =
      description.forward(dnnl::prop_kind::forward_inference,
                          form.bias() ? Layout({window.output_channels}, kFloat, Tag::x) : Layout());
  const bool is_constant = form.weights()->is_constant();
  return [=, primitive = dnnl::convolution_forward(conv), layout = layout_of(conv.weights_desc()),
          source = shapes.slot(form.data()), weights = shapes.slot(form.weights()),
          bias = shapes.slot(form.bias()), result = shapes.slot(form.result)](const Frame& frame) {
    queue->announce_threads();
    const auto pack = [&](const Tensor& elements, std::byte* target) {
      queue->reorder(description.plain_weights, elements.data<float>().data(), conv.weights_desc(), target);
    };
    const std::byte* packed =
        is_constant ? frame.weights().find_or_add(frame.constant(weights), layout, pack).bytes.get()
                    : nullptr;
    const size_t scratchpad_bytes = round_up(conv.scratchpad_desc().get_size(), kCacheLine);
    auto* scratch = frame.device().shared_scratch<std::byte>(scratchpad_bytes +
                                                             (packed ? 0 : conv.weights_desc().get_size()));
    if (!packed)
      queue->reorder(description.plain_weights, frame.read<float>(weights), conv.weights_desc(),
                     scratch + scratchpad_bytes);
    primitive.execute(
        queue->stream(),
        {{DNNL_ARG_SRC, memory_at(conv.src_desc(), frame.read<float>(source))},
         {DNNL_ARG_WEIGHTS, memory_at(conv.weights_desc(), packed ? packed : scratch + scratchpad_bytes)},
         {DNNL_ARG_BIAS, memory_at(conv.bias_desc(), frame.read<float>(bias))},
         {DNNL_ARG_DST, memory_at(conv.dst_desc(), frame.write(result))},
         {DNNL_ARG_SCRATCHPAD, memory_at(conv.scratchpad_desc(), scratch)}});
  };
} catch (const dnnl::error& error) {
  fail("oneDNN cannot run it: {}", error.what());
}

/// With no input to read, each result is its bias.
Thunk plan_bias_only(const ConvForm& form, const Shapes& shapes) {
  return
      [bias = shapes.slot(form.bias()), result = shapes.slot(form.result), count = shapes.count(form.result),
       channels = shapes.sizes(form.result).back()](const Frame& frame) {
        for (int64_t i = 0; i < count; ++i)
          frame.write<float>(result)[i] = bias == kNoSlot ? 0 : frame.read<float>(bias)[i % channels];
      };
}

}  // namespace

// The epilogue is our own pass, since oneDNN's Relu and Clip turn NaN into a number.
Kernel load_onednn_conv(const ConvForm& form, KernelWeights& weights) {
  const auto plan = [form](const Shapes& shapes) -> Thunk {
    const Thunk convolve =
        shapes.count(form.data()) == 0 ? plan_bias_only(form, shapes) : plan_convolution(form, shapes);
    return [convolve, chain = Chain(form.epilogue, form.conv->output(), shapes),
            result = shapes.slot(form.result), count = shapes.count(form.result)](const Frame& frame) {
      convolve(frame);
      if (chain.empty()) return;
      frame.pool().run_ranges(count, kParallelElements, [&](int64_t begin, int64_t end, int) {
        chain.run(frame, begin, end - begin, frame.write<float>(result) + begin);
      });
    };
  };
  if (const Tensor& filters = form.weights()->tensor)
    weights.expect(filters, expected_bytes(filters.shape(), std::max<int64_t>(form.groups(), 1)));
  return {plan};
}

}  // namespace skewline::cpu
