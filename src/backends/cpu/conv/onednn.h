#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "backends/cpu/conv/window.h"

// What the kernels on oneDNN share.
namespace skewline::cpu::onednn {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
inline constexpr auto kFloat = dnnl::memory::data_type::f32;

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

inline const dnnl::engine& engine() {
  static const auto& kEngine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

inline dnnl::memory memory_at(const Layout& layout, const void* data) {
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

/// A channels-last convolution, in oneDNN's terms.
struct Convolution {
  Convolution(const Window& window, int64_t groups) {
    Sizes source_sizes{window.batch, window.input_channels};
    Sizes result_sizes{window.batch, window.output_channels};
    Sizes weights{window.output_channels / groups, window.input_channels / groups};
    if (groups > 1) weights.insert(weights.begin(), groups);
    for (const Window::Axis& axis : std::span(window.axes).last(window.spatial_rank)) {
      source_sizes.push_back(axis.input);
      result_sizes.push_back(axis.output);
      weights.push_back(axis.kernel);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.pad_before);
      after.push_back(axis.pad_after);
    }
    const Tag channels_last = std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(window.spatial_rank - 1);
    source = Layout(source_sizes, kFloat, channels_last);
    result = Layout(result_sizes, kFloat, channels_last);
    plain_weights = Layout(weights, kFloat, dense_strides(weights));
    any_weights = Layout(weights, kFloat, Tag::any);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  }

  dnnl::convolution_forward::primitive_desc forward(dnnl::prop_kind kind, const Layout& bias = {}) const {
    return {engine(), kind,    kDirect, source, any_weights, bias,
            result,   strides, gaps,    before, after,       attributes};
  }

  static constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  Layout source, result, plain_weights, any_weights;
  Sizes strides, gaps, before, after;
  dnnl::primitive_attr attributes;
};

}  // namespace skewline::cpu::onednn
