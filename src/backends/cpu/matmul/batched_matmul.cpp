#include "backends/cpu/matmul/batched_matmul.h"

#include <cmath>

#include "backends/cpu/elementwise/chain.h"
#include "backends/cpu/matmul/key_mask.h"
#include "backends/cpu/matmul/panel_packing.h"
#include "backends/cpu/vector/gemm.h"
#include "backends/cpu/vector/narrow_product.h"
#include "backends/cpu/vector/row_product.h"
#include "backends/cpu/vector/rows.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

/// The scores of one block stay in the first-level cache.
constexpr int64_t kScoreFloats = 4096;
constexpr int64_t kMostBlockRows = 16 * kTileRows;

/// A stack of matrices, with any strides.
struct Stack {
  Slot slot = kNoSlot;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  /// Against the result's batch axes: 0 where the stack repeats.
  Sizes batch_strides{};

  int64_t offset_of(int64_t batch, const Sizes& batch_sizes) const {
    int64_t offset = 0;
    for (size_t axis = batch_sizes.size(); axis-- > 0;) {
      offset += batch % batch_sizes[axis] * batch_strides[axis];
      batch /= batch_sizes[axis];
    }
    return offset;
  }

  int64_t packed_floats(int64_t of_columns) const {
    return round_up<int64_t>(rows * round_up(of_columns, panel_width()), kMaxVectorBytes);
  }
};

/// Some neighbouring columns of one matrix of a stack.
struct Slab {
  int64_t batch;
  int64_t first;
  int64_t columns;
};

Stack make_stack(Slot slot, const Sizes& sizes, const Sizes& strides, size_t batch_rank) {
  const size_t own_rank = sizes.size() - 2;
  Stack stack{slot, sizes[own_rank], sizes.back(), strides[own_rank], strides.back(), Sizes(batch_rank)};
  for (size_t axis = 0; axis < own_rank; ++axis)
    stack.batch_strides[batch_rank - own_rank + axis] = sizes[axis] == 1 ? 0 : strides[axis];
  return stack;
}

Stack factor_stack(const MatMulForm& form, const Node& product, size_t side, size_t batch_rank,
                   const Shapes& shapes) {
  const MatMulForm::Factor factor = form.factor(product, side);
  Sizes sizes = shapes.sizes(product.input(side));
  Sizes strides = shapes.strides(factor.source);
  if (factor.transpose) strides = permuted(strides, permutation_of(shapes.view(*factor.transpose)).value());
  if (sizes.size() == 1) {
    // A vector is one row on the left, and one column on the right.
    sizes = side == 0 ? Sizes{1, sizes[0]} : Sizes{sizes[0], 1};
    strides = {strides[0], strides[0]};
  }
  return make_stack(shapes.slot(factor.source), sizes, strides, batch_rank);
}

class BatchedMatMul {
 public:
  BatchedMatMul(const MatMulForm& form, const Shapes& shapes)
      : chain_(form.epilogue, form.first->output(), shapes),
        has_softmax_(form.softmax != nullptr),
        has_guard_(form.has_guard) {
    const Node& last = form.second ? *form.second : *form.first;
    batch_sizes_ = shapes.sizes(form.first->output());
    batch_sizes_.resize(
        std::max({shapes.facts(form.first->input(0)).rank(), shapes.facts(form.first->input(1)).rank(), 2}) -
        2);
    left_ = factor_stack(form, *form.first, 0, batch_sizes_.size(), shapes);
    right_ = factor_stack(form, *form.first, 1, batch_sizes_.size(), shapes);
    if (form.second) values_ = factor_stack(form, last, 1, batch_sizes_.size(), shapes);
    if (form.second && left_.rows >= kTileRows) mask_ = KeyMask::of(form, shapes);
    // A wide factor goes in slabs, which stay in the cache and which threads share. A softmax needs whole
    // rows.
    constexpr int64_t kSlabFloats = 1 << 16;
    const int64_t most_columns =
        has_softmax_ ? INT64_MAX : round_up(kSlabFloats / (right_.rows + 1) + 1, 4 * panel_width());
    slab_columns_ = std::clamp<int64_t>(right_.columns, 1, most_columns);

    Sizes sizes = batch_sizes_;
    sizes.push_back(left_.rows);
    sizes.push_back(values_.value_or(right_).columns);
    Sizes strides = dense_strides(sizes);
    if (form.transpose) {
      const Ints order = permutation_of(shapes.view(*form.transpose)).value();
      strides = permuted(dense_strides(permuted(sizes, order)), inverse_permutation(order));
    }
    result_ = make_stack(shapes.slot(form.result), sizes, strides, batch_sizes_.size());
  }

  void operator()(const Frame& frame) const {
    const int64_t batches = element_count(batch_sizes_);
    // Each piece of a batch packs the right factors again, so batches are split only to occupy the threads.
    const int64_t threads = frame.pool().size();
    const int64_t slabs = std::max<int64_t>(divide_up(right_.columns, slab_columns_), 1);
    const int64_t pieces = threads == 1 ? 1 : divide_up(2 * threads, batches * slabs);
    const int64_t piece_rows = round_up(divide_up(left_.rows, pieces), 2 * kTileRows);
    const int64_t per_slab = divide_up(left_.rows, piece_rows);
    const int64_t grain =
        rows_per_task(std::min(piece_rows, left_.rows) * slab_columns_ / 8 * (left_.columns + 1));
    frame.pool().run_ranges(batches * slabs * per_slab, grain, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task % per_slab * piece_rows;
        const int64_t first = task / per_slab % slabs * slab_columns_;
        const Slab slab{task / per_slab / slabs, first, std::min(slab_columns_, right_.columns - first)};
        run_piece(frame, slab, row, std::min(left_.rows, row + piece_rows), worker);
      }
    });
  }

 private:
  /// As a decoder's step reads the encoder's keys and values.
  bool reads_in_place(const Stack& stack) const {
    return left_.rows == 1 && (stack.row_stride == 1 || stack.column_stride == 1);
  }

  int64_t offset_of(const Stack& stack, const Slab& slab) const {
    return stack.offset_of(slab.batch, batch_sizes_) + slab.first * stack.column_stride;
  }

  void multiply(const Frame& frame, const Stack& stack, const Slab& slab, const Gemm& job) const {
    if (!reads_in_place(stack)) {
      const bool is_whole = job.columns == stack.columns;
      return is_whole && is_narrow(job.columns, job.depth) ? narrow_gemm(job, room_for_panels(job.depth))
                                                           : gemm(job);
    }
    multiply_row({job.a, frame.read<float>(stack.slot) + offset_of(stack, slab), stack.rows, slab.columns,
                  stack.row_stride, stack.column_stride, job.c});
  }

  void pack(const Frame& frame, const Stack& stack, const Slab& slab, float* panels) const {
    if (reads_in_place(stack)) return;
    const std::byte* data = frame.bytes(stack.slot) + offset_of(stack, slab) * sizeof(float);
    pack_panels({data, stack.rows, slab.columns, stack.row_stride, stack.column_stride}, panels);
  }

  static bool is_finite(const Stack& stack, const float* panels) {
    return std::isfinite(
        reduce_row(Combine::Sum, panels, stack.rows * round_up(stack.columns, panel_width())));
  }

  /// Turns the scores, which start at `first` among all, into weights for the `job`. Its depth is the keys
  /// that they have.
  void weigh_values(const Frame& frame, int64_t batch, int64_t first, float* scores, const Gemm& job) const {
    const int64_t width = right_.columns;
    const int64_t keys = job.depth;
    chain_.run_rows(frame, first, job.rows, keys, width, keys, scores);
    // The few results of a row are divided by its sum, rather than its many weights.
    std::array<float, kMostBlockRows> sums;
    exponentiate_rows(scores, job.rows, keys, sums.data());
    for (int64_t row = 0; has_guard_ && row < job.rows; ++row) {
      if (!std::isnan(sums[row])) continue;
      std::fill_n(scores + row * keys, keys, 0.0F);
      sums[row] = 1;
    }
    multiply(frame, *values_, {batch, 0, values_->columns}, job);
    if (width > 0) divide_rows(job.c, job.rows, job.columns, job.c_stride, sums.data());
  }

  void run_piece(const Frame& frame, const Slab& slab, int64_t begin, int64_t end, int worker) const {
    const int64_t batch = slab.batch;
    const int64_t depth = left_.columns;
    const int64_t width = slab.columns;
    const int64_t block_rows = std::min(
        end - begin,
        std::clamp(kScoreFloats / (width + 1) / kTileRows * kTileRows, 2 * kTileRows, kMostBlockRows));
    const int64_t values_floats = values_ ? values_->packed_floats(values_->columns) : 0;
    auto* right = frame.device().scratch<float>(
        worker, right_.packed_floats(width) + values_floats + block_rows * (width + depth));
    float* values = right + right_.packed_floats(width);
    float* scores_block = values + values_floats;
    float* left_block = scores_block + block_rows * width;
    pack(frame, right_, slab, right);
    if (values_) pack(frame, *values_, {batch, 0, values_->columns}, values);
    std::optional<bool> are_finite;
    const auto keys_for = [&](int64_t row, int64_t rows) {
      const int64_t seen = mask_ ? mask_->keys_seen(frame, batch * left_.rows + row, rows) : width;
      // A hidden key or value that is not finite would reach the result.
      if (seen < width && !are_finite) are_finite = is_finite(right_, right) && is_finite(*values_, values);
      return seen < width && *are_finite ? seen : width;
    };

    for (int64_t row = begin; row < end; row += block_rows) {
      const int64_t rows = std::min(block_rows, end - row);
      const float* left =
          frame.read<float>(left_.slot) + left_.offset_of(batch, batch_sizes_) + row * left_.row_stride;
      float* result = frame.write<float>(result_.slot) + offset_of(result_, slab) + row * result_.row_stride;
      const int64_t keys = keys_for(row, rows);
      Gemm scores{left,
                  left_.row_stride,
                  right,
                  has_softmax_ ? scores_block : result,
                  has_softmax_ ? keys : result_.row_stride,
                  rows,
                  keys,
                  depth};
      if (left_.column_stride != 1) {
        if (left_.row_stride == 1)
          transpose_matrix(left, left_.column_stride, depth, rows, left_block, depth);
        for (int64_t k = 0; k < depth && left_.row_stride != 1; ++k) {
          for (int64_t r = 0; r < rows; ++r)
            left_block[r * depth + k] = left[r * left_.row_stride + k * left_.column_stride];
        }
        scores.a = left_block;
        scores.a_stride = depth;
      }
      multiply(frame, right_, slab, scores);
      const int64_t first = (batch * left_.rows + row) * right_.columns + slab.first;
      if (values_) {
        weigh_values(frame, batch, first, scores_block,
                     {.a = scores_block,
                      .a_stride = keys,
                      .panels = values,
                      .c = result,
                      .c_stride = result_.row_stride,
                      .rows = rows,
                      .columns = values_->columns,
                      .depth = keys,
                      .panel_depth = width});
        continue;
      }
      for (int64_t r = 0; r < rows; ++r) {
        float* line = scores.c + r * scores.c_stride;
        chain_.run(frame, first + r * right_.columns, width, line);
        float* weights = result + r * result_.row_stride;
        if (has_softmax_) softmax_row(line, width, weights);
        if (has_guard_ && std::isnan(weights[0])) std::fill_n(weights, width, 0.0F);
      }
    }
  }

  Chain chain_;
  bool has_softmax_;
  bool has_guard_;
  Sizes batch_sizes_;
  Stack left_;
  Stack right_;
  std::optional<Stack> values_;
  std::optional<KeyMask> mask_;
  Stack result_;
  int64_t slab_columns_;
};

/// Matrices are packed quickly if they are dense along rows or along columns.
bool has_dense_axis(const Value* factor, const Node* transpose, const Shapes& shapes) {
  Sizes strides = shapes.strides(factor);
  if (transpose) strides = permuted(strides, permutation_of(shapes.view(*transpose)).value());
  return strides.size() >= 2 && std::ranges::min(strides) >= 0 &&
         (strides.back() == 1 || strides.end()[-2] == 1);
}

}  // namespace

Kernel load_batched_matmul(const MatMulForm& form) {
  const auto takes_strides = [form](const Value* value, const Shapes& shapes) {
    const auto is_term = [&](const Node* node) { return std::ranges::count(node->inputs(), value) > 0; };
    if (value == form.result || (std::ranges::any_of(form.epilogue, is_term) && !Chain::suits(value, shapes)))
      return false;
    for (const Node* product : {form.first, form.second}) {
      for (size_t side = 0; product && side < 2; ++side) {
        const auto [source, transpose] = form.factor(*product, side);
        if (source == value && !has_dense_axis(source, transpose, shapes)) return false;
      }
    }
    return true;
  };
  return {.plan = [form](const Shapes& shapes) -> Thunk { return BatchedMatMul(form, shapes); },
          .takes_strides = takes_strides};
}

}  // namespace skewline::cpu
