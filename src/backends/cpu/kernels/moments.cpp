#include "ops/families/moments.h"

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/rows.h"
#include "base/fail.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// Of one channel, over one stretch of positions.
struct PartialMoments {
  double mean;
  double squares;
};

/// Stretches do not depend on the threads, and so neither do the results.
class GroupMoments {
 public:
  GroupMoments(const Node& node, const Shapes& shapes)
      : source_(shapes.slot(node.input(0))),
        means_(shapes.slot(node.output(0))),
        variances_(shapes.slot(node.output(1))) {
    constexpr int64_t kStretchElements = 16384;
    constexpr int64_t kLeastStretch = 128;
    const Sizes sizes = shapes.sizes(node.input(0));
    const int64_t axis = resolve_axis(node.attributes.integer("axis", 1), std::ssize(sizes));
    samples_ = sizes[0];
    channels_ = sizes[axis];
    positions_ = volume(sizes, 1) / channels_;
    groups_ = node.attributes.integer("groups", channels_);
    if (groups_ < 1 || channels_ % groups_ != 0)
      fail("{} channels do not make {} groups", channels_, groups_);
    has_channels_last_ = axis + 1 == std::ssize(sizes);
    stretch_ = has_channels_last_ ? std::max(kStretchElements / channels_, kLeastStretch) : kStretchElements;
    stretches_ = divide_up(positions_, stretch_);
  }

  void operator()(const Frame& frame) const {
    auto* partials = frame.device().shared_scratch<PartialMoments>(samples_ * stretches_ * channels_);
    const int64_t at_once = has_channels_last_ ? channels_ : 1;
    frame.pool().run_ranges(samples_ * stretches_ * channels_ / at_once,
                            rows_per_task(at_once * std::min(stretch_, positions_)),
                            [&](int64_t begin, int64_t end, int worker) {
                              for (int64_t index = begin * at_once; index < end * at_once; index += at_once)
                                measure(frame, index, partials + index, worker);
                            });
    for (int64_t sample = 0; sample < samples_; ++sample) {
      for (int64_t group = 0; group < groups_; ++group)
        merge(frame, partials + sample * stretches_ * channels_, sample, group);
    }
  }

 private:
  int64_t length_of(int64_t stretch) const { return std::min(stretch_, positions_ - stretch * stretch_); }

  /// `index` counts samples, stretches and channels. With channels last, it measures all channels.
  void measure(const Frame& frame, int64_t index, PartialMoments* out, int worker) const {
    const int64_t stretch = index / channels_ % stretches_;
    const int64_t length = length_of(stretch);
    const float* data = frame.read<float>(source_) + index / channels_ / stretches_ * channels_ * positions_;
    if (!has_channels_last_) {
      data += index % channels_ * positions_ + stretch * stretch_;
      const float mean = reduce_row(Combine::Sum, data, length) / static_cast<float>(length);
      *out = {mean, squared_distance(data, length, mean)};
      return;
    }
    data += stretch * stretch_ * channels_;
    auto* means = frame.device().scratch<float>(worker, 2 * channels_);
    float* squares = means + channels_;
    column_moments(data, length, channels_, means, squares);
    for (int64_t channel = 0; channel < channels_; ++channel)
      out[channel] = {double{data[channel]} + means[channel], squares[channel]};
  }

  void merge(const Frame& frame, const PartialMoments* partials, int64_t sample, int64_t group) const {
    const int64_t members = channels_ / groups_;
    const auto average = [&](auto term) {
      double sum = 0;
      for (int64_t stretch = 0; stretch < stretches_; ++stretch) {
        const auto length = static_cast<double>(length_of(stretch));
        for (const PartialMoments& partial :
             std::span(partials + stretch * channels_ + group * members, members))
          sum += term(partial, length);
      }
      return sum / static_cast<double>(members * positions_);
    };
    const double mean =
        average([](const PartialMoments& partial, double length) { return partial.mean * length; });
    const double variance = average([&](const PartialMoments& partial, double length) {
      return partial.squares + (partial.mean - mean) * (partial.mean - mean) * length;
    });
    const int64_t first = sample * channels_ + group * members;
    std::fill_n(frame.write<float>(means_) + first, members, static_cast<float>(mean));
    std::fill_n(frame.write<float>(variances_) + first, members, static_cast<float>(variance));
  }

  Slot source_;
  Slot means_;
  Slot variances_;
  int64_t samples_;
  int64_t channels_;
  int64_t positions_;
  int64_t groups_;
  bool has_channels_last_;
  int64_t stretch_;
  int64_t stretches_;
};

Thunk plan_group_moments(const Node& node, const Shapes& shapes) { return GroupMoments(node, shapes); }

}  // namespace

std::vector<KernelInfo> moment_kernels() {
  return {{{kGroupMoments}, has_only_float32, load_nothing<plan_group_moments>}};
}

}  // namespace skewline::cpu
