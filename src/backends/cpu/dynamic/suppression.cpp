#include <algorithm>
#include <cmath>

#include "backends/cpu/dynamic/dynamic_kernel.h"
#include "backends/cpu/program/charged_tensor.h"
#include "backends/cpu/vector/boxes.h"
#include "base/text.h"

namespace skewline::cpu {
namespace {

Box box_from(const float* given, bool is_centred) {
  Box box{};
  for (const size_t axis : {0, 1}) {
    const float a = given[axis];
    const float b = given[axis + 2];
    box.low[axis] = is_centred ? a - b / 2 : std::min(a, b);
    box.high[axis] = is_centred ? a + b / 2 : std::max(a, b);
  }
  return box;
}

struct Limits {
  int64_t most_boxes;
  float overlap;
  std::optional<float> score;
  bool is_centred;
};

/// The best first. Of equal scores, the earlier box wins. A score that is NaN never does.
std::vector<int64_t> select_boxes(const float* boxes, std::span<const float> scores, const Limits& limits) {
  // Places are negated, so that the largest pair wins.
  std::vector<std::pair<float, int64_t>> candidates;
  for (int64_t index = 0; index < std::ssize(scores); ++index) {
    if (limits.score ? scores[index] > *limits.score : !std::isnan(scores[index]))
      candidates.emplace_back(scores[index], -index);
  }
  const auto is_worse = [](const auto& a, const auto& b) {
    return a.first == b.first ? a.second < b.second : a.first < b.first;
  };
  std::ranges::make_heap(candidates, is_worse);
  std::vector<int64_t> selected;
  BoxList kept;
  for (; !candidates.empty() && std::ssize(selected) < limits.most_boxes; candidates.pop_back()) {
    std::ranges::pop_heap(candidates, is_worse);
    const int64_t index = -candidates.back().second;
    const Box box = box_from(boxes + index * 4, limits.is_centred);
    if (kept.hides(box, limits.overlap)) continue;
    kept.add(box);
    selected.push_back(index);
  }
  return selected;
}

template <class T>
std::optional<T> optional_scalar(std::span<const Tensor> inputs, size_t slot) {
  if (slot >= inputs.size() || !inputs[slot]) return std::nullopt;
  if (inputs[slot].size() != 1) fail("its input {} has {} elements, not one", slot, inputs[slot].size());
  return inputs[slot].data<T>().front();
}

std::vector<Tensor> suppress(const Node& node, std::span<const Tensor> inputs, Device& device) {
  const Sizes& sizes = inputs[1].shape();
  if (sizes.size() != 3 || inputs[0].shape() != Sizes{sizes[0], sizes[2], 4})
    fail("its boxes, [{}], do not fit its scores, [{}]", join(inputs[0].shape()), join(sizes));
  const Limits limits{optional_scalar<int64_t>(inputs, 2).value_or(0),
                      optional_scalar<float>(inputs, 3).value_or(0), optional_scalar<float>(inputs, 4),
                      node.attributes.integer("center_point_box", 0) != 0};
  if (!(limits.overlap >= 0 && limits.overlap <= 1))
    fail("its iou_threshold is {}, but must be from 0 to 1", limits.overlap);

  const int64_t classes = sizes[1];
  const int64_t count = sizes[2];
  const float* boxes = inputs[0].data<float>().data();
  const std::span<const float> scores = inputs[1].data<float>();
  std::vector<std::vector<int64_t>> selected(count == 0 ? 0 : sizes[0] * classes);
  device.pool().run(std::ssize(selected), [&](int64_t line, int) {
    selected[line] =
        select_boxes(boxes + line / classes * count * 4, scores.subspan(line * count, count), limits);
  });

  int64_t total = 0;
  for (const std::vector<int64_t>& indices : selected) total += std::ssize(indices);
  Tensor result = charged_tensor(DType::Int64, {total, 3}, device.budget());
  auto next = result.mutable_data<int64_t>().begin();
  for (int64_t line = 0; line < std::ssize(selected); ++line) {
    for (const int64_t index : selected[line])
      next = std::ranges::copy(std::array{line / classes, line % classes, index}, next).out;
  }
  return {result};
}

}  // namespace

std::vector<DynamicKernel> suppression_kernels() {
  return {{"NonMaxSuppression", [](const Node&) { return true; }, suppress}};
}

}  // namespace skewline::cpu
