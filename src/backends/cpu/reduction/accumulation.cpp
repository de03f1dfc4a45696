#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/reduction/lines.h"
#include "base/fail.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// Neighbouring lines go together, so that all of each cache line is used.
template <class Operation, class T>
void accumulate(const Lines& lines, bool is_exclusive, bool is_reversed, const T* from, T* to) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  constexpr int64_t kMostTogether = 64;
  const int64_t step = is_reversed ? -lines.stride : lines.stride;
  const auto run = [&](int64_t line, auto together) {
    std::array<Wide, kMostTogether> totals;
    std::fill_n(totals.begin(), int64_t{together}, std::is_same_v<Operation, std::plus<>> ? 0 : 1);
    int64_t at = lines.start(line, lines.length) + (is_reversed ? (lines.length - 1) * lines.stride : 0);
    for (int64_t left = lines.length; left > 0; --left, at += step) {
      const auto add = [&] {
        for (int64_t i = 0; i < together; ++i)
          totals[i] = Operation()(totals[i], static_cast<Wide>(from[at + i]));
      };
      if (!is_exclusive) add();
      for (int64_t i = 0; i < together; ++i) to[at + i] = static_cast<T>(totals[i]);
      if (is_exclusive) add();
    }
  };
  for (int64_t line = 0, together = 0; line < lines.count; line += together) {
    together = std::min(kMostTogether, lines.stride - line % lines.stride);
    // Where the compiler knows their number, a lone total stays in a register, and many go into vectors.
    if (together == 1)
      run(line, std::integral_constant<int64_t, 1>());
    else if (together == kMostTogether)
      run(line, std::integral_constant<int64_t, kMostTogether>());
    else
      run(line, together);
  }
}

Thunk plan_accumulation(const Node& node, const Shapes& shapes) {
  if (shapes.count(node.input(1)) != 1)
    fail("its axis has {} elements, not one", shapes.count(node.input(1)));
  return [&node, sizes = shapes.sizes(node.output()), source = shapes.slot(node.input(0)),
          axis_slot = shapes.slot(node.input(1)), result = shapes.slot(node.output())](const Frame& frame) {
    const int64_t given = node.input(1)->dtype == DType::Int64 ? *frame.read<int64_t>(axis_slot)
                                                               : *frame.read<int32_t>(axis_slot);
    const int64_t axis = resolve_axis(given, std::ssize(sizes));
    visit_numeric(node.output()->dtype, [&]<class T>(T) {
      const auto run = node.is("CumSum") ? accumulate<std::plus<>, T> : accumulate<std::multiplies<>, T>;
      run(Lines(sizes, axis, axis + 1), node.attributes.integer("exclusive", 0) != 0,
          node.attributes.integer("reverse", 0) != 0, frame.read<T>(source), frame.write<T>(result));
    });
  };
}

}  // namespace

std::vector<KernelInfo> accumulation_kernels() {
  return {{{"CumSum", "CumProd"}, has_numeric_data, load_nothing<plan_accumulation>}};
}

}  // namespace skewline::cpu
