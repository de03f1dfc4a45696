#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/movement/strided_copy.h"
#include "backends/cpu/reduction/lines.h"
#include "backends/cpu/vector/rows.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

Thunk plan_softmax(const Node& node, const Shapes& shapes) {
  const auto [first, end] = softmax_axes(shapes.view(node));
  const Lines lines(shapes.sizes(node.output()), first, end);
  const Slot source = shapes.slot(node.input(0));
  const Slot result = shapes.slot(node.output());
  if (lines.suit_columns()) {
    return [=, normalize = node.is("Softmax") ? softmax_columns : log_softmax_columns](const Frame& frame) {
      lines.for_each_strip(frame, frame.read<float>(source), frame.write<float>(result),
                           [&](const Columns& columns, int64_t, float* to) { normalize(columns, to); });
    };
  }
  return [=, normalize = node.is("Softmax") ? softmax_row : log_softmax_row](const Frame& frame) {
    const int64_t length = lines.length;
    const int64_t stride = lines.stride;
    frame.pool().run_ranges(
        lines.count, rows_per_task(4 * length), [&](int64_t begin, int64_t stop, int worker) {
          float* line = stride == 1 ? nullptr : frame.device().scratch<float>(worker, length);
          for (int64_t row = begin; row < stop; ++row) {
            const int64_t offset = lines.start(row, length);
            const float* from = frame.read<float>(source) + offset;
            float* to = frame.write<float>(result) + offset;
            if (stride == 1) {
              normalize(from, length, to);
              continue;
            }
            for (int64_t i = 0; i < length; ++i) line[i] = from[i * stride];
            normalize(line, length, line);
            for (int64_t i = 0; i < length; ++i) to[i * stride] = line[i];
          }
        });
  };
}

/// A scale or a bias. Nearly always it is one row; any other shape is spread out to the data's first.
class Parameter {
 public:
  Parameter(const Value* value, const Sizes& data, int64_t axis, const Shapes& shapes)
      : slot_(shapes.slot(value)) {
    if (!value) return;
    const Sizes sizes = shapes.sizes(value);
    const Sizes strides = broadcast_strides(sizes, data.size());
    const bool is_one_row =
        element_count(sizes) == volume(data, axis) &&
        std::all_of(strides.begin(), strides.begin() + axis, [](int64_t s) { return s == 0; });
    if (!is_one_row)
      spread_.emplace(data, StridedLayout{strides}, StridedLayout{dense_strides(data)}, sizeof(float));
  }

  bool varies_by_row() const { return spread_.has_value(); }

  const float* read(const Frame& frame, float* room) const {
    if (!spread_) return frame.read<float>(slot_);
    spread_->run(frame.bytes(slot_), reinterpret_cast<std::byte*>(room), frame.pool());
    return room;
  }

 private:
  Slot slot_;
  std::optional<StridedCopy> spread_;
};

Thunk plan_norm(const Node& node, const Shapes& shapes) {
  const Sizes sizes = shapes.sizes(node.output());
  const int64_t axis = resolve_axis(node.attributes.integer("axis", -1), std::ssize(sizes));
  const int64_t length = volume(sizes, axis);
  const int64_t count = element_count(sizes);
  return [=, scale = Parameter(node.input(1), sizes, axis, shapes),
          bias = Parameter(node.input(2), sizes, axis, shapes),
          epsilon = node.attributes.real("epsilon", 1e-5F), subtracts_mean = node.is("LayerNormalization"),
          source = shapes.slot(node.input(0)), result = shapes.slot(node.output())](const Frame& frame) {
    const int64_t room = scale.varies_by_row() || bias.varies_by_row() ? count : 0;
    auto* spread = frame.device().shared_scratch<float>(2 * room);
    const RowNorm first{scale.read(frame, spread), bias.read(frame, spread + room), epsilon, subtracts_mean};
    frame.pool().run_ranges(count / length, rows_per_task(length), [&](int64_t begin, int64_t end, int) {
      for (int64_t offset = begin * length; offset < end * length; offset += length) {
        RowNorm norm = first;
        if (scale.varies_by_row()) norm.scale += offset;
        if (bias.varies_by_row()) norm.bias += offset;
        normalize_row(norm, frame.read<float>(source) + offset, length, frame.write<float>(result) + offset);
      }
    });
  };
}

bool is_plain_norm(const Node& node) {
  return has_only_float32(node) && !node.uses_extra_outputs() &&
         node.attributes.integer("stash_type", 1) == 1;
}

}  // namespace

std::vector<KernelInfo> normalization_kernels() {
  return {
      {{"Softmax", "LogSoftmax"}, has_only_float32, load_nothing<plan_softmax>, true},
      {{"LayerNormalization", "RMSNormalization"}, is_plain_norm, load_nothing<plan_norm>, true},
  };
}

}  // namespace skewline::cpu
