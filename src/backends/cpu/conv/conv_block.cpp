#include <algorithm>

#include "backends/cpu/conv/depthwise_rows.h"
#include "backends/cpu/matmul/packed_matrix.h"

namespace skewline::cpu {
namespace {

/// A pointwise member of a block.
struct Pointwise {
  Pointwise(const ConvForm& form, size_t place, const Shapes& shapes)
      : epilogue(form.epilogue, form.conv->output(), form.bias(), shapes),
        weights(place),
        depth(form.weights()->tensor.shape()[1]),
        columns(form.weights()->tensor.shape()[0]) {}

  int64_t pitch() const { return epilogue.pitch(columns); }

  /// `in` and `out` start at the pixel `first`.
  void on_this_thread(const Frame& frame, const float* in, int64_t first, int64_t count, float* out) const {
    PackedMatrix(frame.weights()[weights])
        .multiply_block(frame, {in, depth}, {first, count, 0, columns}, epilogue, out);
  }

  void on_all_threads(const Frame& frame, const float* in, int64_t first, int64_t count, float* out) const {
    const PackedMatrix matrix(frame.weights()[weights]);
    matrix.for_each_block(frame.pool(), count, [&](PackedMatrix::Block block, int) {
      const int64_t row = std::exchange(block.row, first + block.row);
      matrix.multiply_block(frame, {in + row * depth, depth}, block, epilogue,
                            out + row * pitch() + block.column);
    });
  }

  Epilogue epilogue;
  size_t weights;
  int64_t depth;
  int64_t columns;
};

/// Convolutions whose results between them never leave the cache. On a large map each thread takes a few rows
/// through all members. On small ones all threads take a few images through one member after another.
class ConvBlock {
 public:
  ConvBlock(const std::vector<ConvForm>& forms, const Shapes& shapes)
      : source_(shapes.slot(forms.front().data())),
        result_(shapes.slot(forms.back().result)),
        images_(shapes.sizes(forms.back().result).front()),
        pixels_(volume(shapes.sizes(forms.back().result), 1, 3)) {
    for (size_t place = 0; place < forms.size(); ++place) {
      const ConvForm& form = forms[place];
      if (form.is_depthwise())
        depthwise_.emplace(form, shapes);
      else if (place == 0 && forms[1].is_depthwise())
        expanding_.emplace(form, place, shapes);
      else
        projecting_.emplace_back(form, place, shapes);
      if (place + 1 < forms.size()) widest_ = std::max(widest_, volume(shapes.sizes(form.result), 1));
    }
  }

  void operator()(const Frame& frame) const {
    // Each task expands again the rows that it shares with the one before.
    constexpr int64_t kLeastRows = 14;
    constexpr int64_t kMostPixels = 8 * kTileRows;
    const int64_t threads = frame.pool().size();
    const int64_t rows =
        depthwise_ ? depthwise_->window.output_rows() : divide_up(images_ * pixels_, kMostPixels);
    if (widest_ < kLeastBlockElements || (threads > 1 && rows < 4 * threads)) {
      const int64_t group = std::max<int64_t>(kLeastBlockElements / (widest_ + 1), 1);
      for (int64_t image = 0; image < images_; image += group)
        run_images(frame, image, std::min(group, images_ - image));
    } else if (depthwise_) {
      const int64_t tasks =
          threads == 1 ? 1 : threads * std::clamp<int64_t>(rows / kLeastRows / threads, 1, 4);
      frame.pool().run(tasks, [&](int64_t task, int worker) {
        run_rows(frame, rows * task / tasks, rows * (task + 1) / tasks, worker);
      });
    } else {
      frame.pool().run(rows, [&](int64_t task, int worker) {
        const int64_t first = task * kMostPixels;
        const int64_t count = std::min(kMostPixels, images_ * pixels_ - first);
        project(frame, frame.read<float>(source_) + first * projecting_.front().depth, first, count,
                frame.device().scratch<float>(worker, hidden_floats(count)));
      });
    }
  }

 private:
  const PackedWeight& filters(const Frame& frame) const { return frame.weights()[expanding_ ? 1 : 0]; }
  int64_t hidden_floats(int64_t pixels) const {
    return projecting_.size() > 1 ? pixels * projecting_.front().columns : 0;
  }

  void project(const Frame& frame, const float* in, int64_t first, int64_t count, float* hidden) const {
    for (const Pointwise& member : projecting_) {
      float* out =
          &member == &projecting_.back() ? frame.write<float>(result_) + first * member.pitch() : hidden;
      member.on_this_thread(frame, std::exchange(in, out), first, count, out);
    }
  }

  /// Only the rows that one window covers exist at a time.
  void run_rows(const Frame& frame, int64_t begin, int64_t end, int worker) const {
    const DepthwiseRows& rows = *depthwise_;
    const Window::Axis& height = rows.window.axes[1];
    const Window::Axis& width = rows.window.width();
    const int64_t ring_rows = expanding_ ? (height.kernel - 1) * height.dilation + 1 : 0;
    auto* ring = frame.device().scratch<float>(
        worker, ring_rows * rows.input_row_floats() + rows.output_row_floats() + hidden_floats(width.output));
    float* middle = ring + ring_rows * rows.input_row_floats();
    std::vector<int64_t> held(ring_rows, -1);
    std::vector<DepthwiseTap> taps(rows.window.taps());
    const auto input_row = [&, image = frame.read<float>(source_)](int64_t row) -> const float* {
      if (!expanding_) return image + row * rows.input_row_floats();
      float* expanded = ring + row % ring_rows * rows.input_row_floats();
      if (std::exchange(held[row % ring_rows], row) != row) {
        expanding_->on_this_thread(frame, image + row * width.input * expanding_->depth, row * width.input,
                                   width.input, expanded);
      }
      return expanded;
    };
    for (int64_t row = begin; row < end; ++row) {
      float* out =
          projecting_.empty() ? frame.write<float>(result_) + row * rows.output_row_floats() : middle;
      rows.convolve(frame, filters(frame), row, input_row, taps.data(), out);
      project(frame, middle, row * width.output, width.output, middle + rows.output_row_floats());
    }
  }

  void run_images(const Frame& frame, int64_t first, int64_t count) const {
    // The members write these two in turn.
    const int64_t room = round_up<int64_t>(count * widest_, kMaxVectorBytes);
    auto* spare = frame.device().shared_scratch<float>(2 * room);
    float* other = spare + room;
    const auto take_room = [&] { return std::exchange(spare, std::exchange(other, spare)); };
    const auto* in = frame.read<float>(source_);
    auto* result = frame.write<float>(result_);
    if (depthwise_) {
      const Window& window = depthwise_->window;
      const int64_t pixels = window.axes[1].input * window.width().input;
      in += first * pixels * (expanding_ ? expanding_->depth : window.input_channels);
      if (expanding_) {
        float* out = take_room();
        expanding_->on_all_threads(frame, std::exchange(in, out), first * pixels, count * pixels, out);
      }
      float* out = projecting_.empty() ? result + first * pixels_ * window.input_channels : take_room();
      depthwise_->convolve_images(frame, filters(frame), first, count, std::exchange(in, out), out);
    } else {
      in += first * pixels_ * projecting_.front().depth;
    }
    for (const Pointwise& member : projecting_) {
      float* out = &member == &projecting_.back() ? result + first * pixels_ * member.pitch() : take_room();
      member.on_all_threads(frame, std::exchange(in, out), first * pixels_, count * pixels_, out);
    }
  }

  std::optional<Pointwise> expanding_;
  std::optional<DepthwiseRows> depthwise_;
  std::vector<Pointwise> projecting_;
  Slot source_;
  Slot result_;
  int64_t images_;
  /// Of one image of the result.
  int64_t pixels_;
  /// The elements of one image of the largest result between two members.
  int64_t widest_ = 0;
};

}  // namespace

Kernel load_conv_block(const std::vector<ConvForm>& forms, KernelWeights& weights) {
  for (const ConvForm& form : forms) {
    if (form.is_depthwise())
      DepthwiseRows::add_filters(weights, form.weights()->tensor);
    else
      pack_filters(weights, form.weights()->tensor, DType::Float32);
  }
  const auto plan = [=](const Shapes& shapes) -> Thunk { return ConvBlock(forms, shapes); };
  return forms.back().is_depthwise() ? Kernel{plan} : forms.back().writing_at_any_pitch(plan);
}

}  // namespace skewline::cpu
