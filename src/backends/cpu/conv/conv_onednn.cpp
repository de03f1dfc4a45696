#include <mutex>

#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/conv/onednn.h"
#include "backends/cpu/elementwise/chain.h"
#include "backends/cpu/shared_packing.h"
#include "base/fail.h"

namespace skewline::cpu {
namespace {

using namespace onednn;

/// Constant weights, packed when a shape first asks for a layout. Most shapes ask for the same.
class Packings {
 public:
  explicit Packings(Tensor weights) : weights_(std::move(weights)) {}

  const std::byte* in_layout(const Layout& from, const Layout& to, const Queue& queue) const {
    const std::scoped_lock lock(mutex_);
    for (const auto& [layout, buffer] : packings_) {
      if (layout == to) return buffer.data();
    }
    Buffer buffer(to.get_size());
    const Tensor source = TensorStorage::transient(weights_);
    queue.reorder(from, source.data<float>().data(), to, buffer.data());
    TensorStorage::release_pages(source);
    return packings_.emplace_back(to, std::move(buffer)).second.data();
  }

 private:
  Tensor weights_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<Layout, Buffer>> packings_;
};

Thunk plan_convolution(const ConvForm& form, const Shapes& shapes) try {
  const auto queue = std::make_shared<const Queue>(shapes.device().pool());
  queue->announce_threads();
  const Window window(*form.conv, shapes);
  const Convolution description(window, form.groups());
  const auto conv =
      description.forward(dnnl::prop_kind::forward_inference,
                          form.bias() ? Layout({window.output_channels}, kFloat, Tag::x) : Layout());
  const bool is_constant = form.weights()->is_constant();
  return [=, primitive = dnnl::convolution_forward(conv), source = shapes.slot(form.data()),
          weights = shapes.slot(form.weights()), bias = shapes.slot(form.bias()),
          result = shapes.slot(form.result)](const Frame& frame) {
    queue->announce_threads();
    const std::byte* packed = is_constant ? frame.weights<Packings>().in_layout(description.plain_weights,
                                                                                conv.weights_desc(), *queue)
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
Kernel load_onednn_conv(const ConvForm& form) {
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
  const Tensor& weights = form.weights()->tensor;
  return {plan, weights ? shared_packing<Packings>(weights, "onednn",
                                                   [&] { return std::make_shared<const Packings>(weights); })
                        : nullptr};
}

}  // namespace skewline::cpu
