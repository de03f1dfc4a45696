#include <cmath>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"

namespace skewline::cpu {
namespace {

/// Gaussian elimination with partial pivoting, in place.
double eliminate(double* matrix, int64_t order) {
  if (std::any_of(matrix, matrix + order * order, [](double x) { return std::isnan(x); })) return NAN;
  double determinant = 1;
  for (int64_t column = 0; column < order; ++column) {
    double* top = matrix + column * order;
    double* best = top;
    for (double* row = top + order; row < matrix + order * order; row += order)
      best = std::abs(row[column]) > std::abs(best[column]) ? row : best;
    if (best[column] == 0) return 0;
    if (best != top) std::swap_ranges(top, top + order, best);
    determinant *= best == top ? top[column] : -top[column];
    for (double* row = top + order; row < matrix + order * order; row += order) {
      const double factor = row[column] / top[column];
      for (int64_t i = column + 1; i < order; ++i) row[i] -= factor * top[i];
    }
  }
  return determinant;
}

Thunk plan_determinant(const Node& node, const Shapes& shapes) {
  return [order = shapes.sizes(node.input(0)).back(), count = shapes.count(node.output()),
          dtype = node.output()->dtype, source = shapes.slot(node.input(0)),
          result = shapes.slot(node.output())](const Frame& frame) {
    const int64_t size = order * order;
    visit_among<float, double>(dtype, [&]<class T>(T) {
      frame.pool().run_ranges(count, rows_per_task(size), [&](int64_t begin, int64_t end, int worker) {
        auto* matrix = frame.device().scratch<double>(worker, size);
        for (int64_t index = begin; index < end; ++index) {
          std::copy_n(frame.read<T>(source) + index * size, size, matrix);
          frame.write<T>(result)[index] = static_cast<T>(eliminate(matrix, order));
        }
      });
    });
  };
}

}  // namespace

std::vector<KernelInfo> determinant_kernels() {
  return {{{"Det"}, has_wide_float_data, load_nothing<plan_determinant>}};
}

}  // namespace skewline::cpu
