#include "backends/cpu/matmul/computed_matmul.h"

#include "backends/cpu/elementwise/epilogue.h"
#include "backends/cpu/vector/gemm.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// A block of the matrix is packed into the second-level cache, and all rows pass it there.
constexpr int64_t kBlockFloats = 49152;
constexpr int64_t kMostDepth = 512;
constexpr int64_t kBlocksPerThread = 4;
/// Fewer rows would not pay for packing the same block again.
constexpr int64_t kLeastRows = 192;
constexpr int64_t kLeastTaskProducts = 1 << 17;

bool is_transposed(const MatMulForm::Factor& factor) {
  return factor.transpose && permutation_of(OpView(*factor.transpose)) == Ints{1, 0};
}

class ComputedMatMul {
 public:
  ComputedMatMul(const Node& node, const MatMulForm& form, const Shapes& shapes)
      : epilogue_(form.epilogue, form.first->output(), nullptr, shapes),
        left_(shapes.slot(form.factor(*form.first, 0).source)),
        right_(shapes.slot(form.factor(*form.first, 1).source)),
        result_(shapes.slot(node.output())),
        is_left_transposed_(is_transposed(form.factor(*form.first, 0))),
        is_right_transposed_(is_transposed(form.factor(*form.first, 1))),
        depth_(shapes.sizes(form.first->input(1))[0]),
        columns_(shapes.sizes(form.first->input(1))[1]),
        rows_(shapes.count(node.output()) / columns_),
        block_depth_(round_up<int64_t>(divide_up(depth_, divide_up(depth_ + 1, kMostDepth + 1)), 8)) {
    const int64_t threads = shapes.device().pool().size();
    const int64_t worthwhile = rows_ * columns_ / divide_up(kLeastTaskProducts, depth_ + 1);
    const int64_t panels = divide_up(columns_, panel_width());
    const int64_t least_blocks = divide_up(panels, kBlockFloats / (block_depth_ + 1) / panel_width() + 1);
    const int64_t sharers = std::clamp<int64_t>(worthwhile, 1, threads);
    column_blocks_ = std::min(panels, round_up(least_blocks, sharers));
    const int64_t wanted = sharers == 1 ? 1 : divide_up(sharers * kBlocksPerThread, column_blocks_);
    row_blocks_ = std::min(wanted, std::max(rows_ / kLeastRows, divide_up(sharers, column_blocks_)));
  }

  void operator()(const Frame& frame) const {
    const float* left = is_left_transposed_ ? untranspose(frame) : frame.read<float>(left_);
    const int64_t panels = divide_up(columns_, panel_width());
    const auto row_at = [&](int64_t block) {
      return std::min(rows_, round_up(rows_ * block / row_blocks_, kTileRows));
    };
    const auto column_at = [&](int64_t block) {
      return std::min(columns_, panels * block / column_blocks_ * panel_width());
    };
    frame.pool().run(row_blocks_ * column_blocks_, [&](int64_t task, int worker) {
      const int64_t row = row_at(task / column_blocks_);
      const int64_t column = column_at(task % column_blocks_);
      const int64_t rows = row_at(task / column_blocks_ + 1) - row;
      if (rows > 0)
        multiply(frame, left, row, rows, column, column_at(task % column_blocks_ + 1) - column, worker);
    });
  }

 private:
  const float* untranspose(const Frame& frame) const {
    constexpr int64_t kRowsAtOnce = 32;
    auto* dense = frame.device().shared_scratch<float>(rows_ * depth_);
    const auto* source = frame.read<float>(left_);
    frame.pool().run_ranges(
        rows_, round_up(rows_per_task(depth_), kRowsAtOnce), [&](int64_t begin, int64_t end, int) {
          transpose_matrix(source + begin, rows_, depth_, end - begin, dense + begin * depth_, depth_);
        });
    return dense;
  }

  void multiply(const Frame& frame, const float* left, int64_t row, int64_t rows, int64_t column,
                int64_t columns, int worker) const {
    auto* panels = frame.device().scratch<float>(worker, block_depth_ * round_up(columns, panel_width()));
    const int64_t offset = row * columns_ + column;
    float* result = frame.write<float>(result_) + offset;
    const Finish whole = epilogue_.finish(frame, offset, column);
    const int64_t row_stride = is_right_transposed_ ? 1 : columns_;
    const int64_t column_stride = is_right_transposed_ ? depth_ : 1;
    int64_t start = 0;
    do {
      const int64_t depth = std::min(block_depth_, depth_ - start);
      pack_panels({frame.bytes(right_) + (start * row_stride + column * column_stride) * sizeof(float), depth,
                   columns, row_stride, column_stride},
                  panels);
      // The residual comes first, so that the result may be in its place.
      Finish finish = start == 0 ? Finish{whole.bias, whole.residual} : Finish{nullptr, result};
      if (start + depth == depth_) std::tie(finish.low, finish.high) = std::tie(whole.low, whole.high);
      gemm({left + row * depth_ + start, depth_, panels, result, columns_, rows, columns, depth, finish});
      start += depth;
    } while (start < depth_);
    epilogue_.complete(frame, offset, rows, columns, columns_, result);
  }

  Epilogue epilogue_;
  Slot left_;
  Slot right_;
  Slot result_;
  bool is_left_transposed_;
  bool is_right_transposed_;
  int64_t depth_;
  int64_t columns_;
  int64_t rows_;
  int64_t block_depth_;
  int64_t row_blocks_ = 1;
  int64_t column_blocks_ = 1;
};

/// What the product is added to, if that is all that happens to it.
const Value* lone_addend(const MatMulForm& form) {
  if (form.epilogue.size() != 1 || !form.epilogue.front()->is("Add")) return nullptr;
  const Node& add = *form.epilogue.front();
  const Value* term = add.input(add.input(0) == form.first->output() ? 1 : 0);
  return term->sole_user() && !term->is_constant() ? term : nullptr;
}

}  // namespace

bool has_computed_matrix(const MatMulForm& form) {
  const bool has_dense_rows = !form.factor(*form.first, 0).transpose || form.first->input(0)->rank() == 2;
  return form.first->input(1)->rank() == 2 && has_dense_rows && form.takes_epilogue();
}

Kernel load_computed_matmul(const Node& node, const MatMulForm& form) {
  return {.plan = [&node, form](const Shapes& shapes) -> Thunk { return ComputedMatMul(node, form, shapes); },
          .overwrites = lone_addend(form)};
}

}  // namespace skewline::cpu
