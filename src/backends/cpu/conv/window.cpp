#include "backends/cpu/conv/window.h"

#include "ops/windows.h"

namespace skewline::cpu {

std::pair<int64_t, int64_t> Window::Axis::taps_within(int64_t position, int64_t low, int64_t high) const {
  // Nearly always, which spares the divisions.
  if (dilation == 1) {
    const int64_t first = std::clamp<int64_t>(low - source(position, 0), 0, kernel);
    return {first, std::clamp(high - source(position, 0), first, kernel)};
  }
  const int64_t start = source(position, 0);
  if (start >= low && source(position, kernel - 1) < high) return {0, kernel};
  const auto first_at = [&](int64_t bound) {
    return std::min(kernel, divide_up(std::max<int64_t>(bound - start, 0), dilation));
  };
  return {first_at(low), first_at(high)};
}

int64_t Window::Axis::end_of_run(int64_t position) const {
  const auto [first, last] = taps_inside(position);
  const auto reaching = [&](int64_t tap, int64_t bound) {
    return position + divide_up(bound - source(position, tap), stride);
  };
  // Either the tap before the first comes in, or the last one leaves.
  int64_t end = output;
  if (first > 0) end = std::min(end, reaching(first - 1, 0));
  if (last > first) end = std::min(end, reaching(last - 1, input));
  return end;
}

Window::Window(const Node& node, const Shapes& shapes)
    : spatial_rank(shapes.facts(node.input(0)).rank() - 2),
      batch(shapes.sizes(node.input(0)).front()),
      input_channels(shapes.sizes(node.input(0)).back()),
      output_channels(shapes.sizes(node.output()).back()) {
  size_t next = axes.size() - spatial_rank;
  for (const WindowAxis& axis : window_axes(shapes.view(node))) {
    axes.at(next++) = {axis.kernel,           axis.stride,         axis.dilation,
                       axis.input.value(),    axis.output.value(), axis.pad_before.value(),
                       axis.pad_after.value()};
  }
}

}  // namespace skewline::cpu
