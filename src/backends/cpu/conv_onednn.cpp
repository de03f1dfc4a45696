#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include <mutex>

#include "backends/cpu/chain.h"
#include "backends/cpu/conv_form.h"
#include "backends/cpu/shared_packing.h"
#include "backends/cpu/window.h"
#include "base/fail.h"

namespace skewline::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto kFloat = dnnl::memory::data_type::f32;

/// Lends our threads to oneDNN.
class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit PoolAdapter(ThreadPool& pool) : pool_(pool) {}

  int get_num_threads() const override { return pool_.size(); }
  bool get_in_parallel() const override { return in_parallel_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    in_parallel_ = true;
    pool_.run(count, [&](int64_t index, int) { task(static_cast<int>(index), count); });
    in_parallel_ = false;
  }

 private:
  ThreadPool& pool_;
  bool in_parallel_ = false;
};

const dnnl::engine& engine() {
  static const auto& kEngine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

dnnl::memory memory_at(const Layout& layout, const void* data) {
  return {layout, engine(), const_cast<void*>(data)};
}

/// oneDNN's way to one device.
class Queue {
 public:
  explicit Queue(ThreadPool& pool)
      : adapter_(pool), stream_(dnnl::threadpool_interop::make_stream(engine(), &adapter_)) {}

  const dnnl::stream& stream() const { return stream_; }

  /// oneDNN splits its work when a primitive is made, for as many threads as it has been told of.
  void announce_threads() const { dnnl_threadpool_interop_set_max_concurrency(adapter_.get_num_threads()); }

  void reorder(const Layout& from, const float* source, const Layout& to, void* target) const {
    dnnl::memory plain = memory_at(from, source);
    dnnl::memory packed = memory_at(to, target);
    dnnl::reorder(plain, packed).execute(stream_, plain, packed);
  }

 private:
  PoolAdapter adapter_;
  dnnl::stream stream_;
};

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

struct Description {
  Description(const Window& window, int64_t groups, bool has_bias) {
    Sizes source{window.batch, window.input_channels};
    Sizes result{window.batch, window.output_channels};
    Sizes weights{window.output_channels / groups, window.input_channels / groups};
    if (groups > 1) weights.insert(weights.begin(), groups);
    Sizes strides, gaps, before, after;
    for (const Window::Axis& axis : std::span(window.axes).last(window.spatial_rank)) {
      source.push_back(axis.input);
      result.push_back(axis.output);
      weights.push_back(axis.kernel);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.pad_before);
      after.push_back(axis.pad_after);
    }
    const Tag channels_last = std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(window.spatial_rank - 1);
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    plain_weights = Layout(weights, kFloat, dense_strides(weights));
    conv = {engine(),
            dnnl::prop_kind::forward_inference,
            dnnl::algorithm::convolution_direct,
            Layout(source, kFloat, channels_last),
            Layout(weights, kFloat, Tag::any),
            has_bias ? Layout({window.output_channels}, kFloat, Tag::x) : Layout(),
            Layout(result, kFloat, channels_last),
            strides,
            gaps,
            before,
            after,
            attributes};
  }

  Layout plain_weights;
  dnnl::convolution_forward::primitive_desc conv;
};

Step plan_convolution(const ConvForm& form, const Shapes& shapes) try {
  const auto queue = std::make_shared<const Queue>(shapes.device().pool());
  queue->announce_threads();
  const Description description(Window(*form.conv, shapes), form.groups(), form.bias() != nullptr);
  const bool is_constant = form.weights()->is_constant();
  return [=, primitive = dnnl::convolution_forward(description.conv), source = shapes.slot(form.data()),
          weights = shapes.slot(form.weights()), bias = shapes.slot(form.bias()),
          result = shapes.slot(form.result)](const Frame& frame) {
    const auto& conv = description.conv;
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
Step plan_bias_only(const ConvForm& form, const Shapes& shapes) {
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
  const auto plan = [form](const Shapes& shapes) -> Step {
    const Step convolve =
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
