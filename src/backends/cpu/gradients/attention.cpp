// Attention and its gradients, a block of queries at a time. The backward pass computes the weights of each
// block again, so no more than a block of scores ever exists.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/gradients/gradient_kernels.h"
#include "backends/cpu/movement/strided_copy.h"
#include "backends/cpu/vector/gemm.h"
#include "backends/cpu/vector/rows.h"

namespace skewline::cpu {
namespace {

constexpr int64_t kQueriesAtOnce = 4 * kTileRows;

/// Hands out pieces of a worker's scratch memory, each of which starts on a cache line.
class Pieces {
 public:
  static int64_t padded(int64_t floats) { return round_up<int64_t>(floats, kCacheLine / sizeof(float)); }

  Pieces(Device& device, int worker, std::initializer_list<int64_t> counts) {
    int64_t total = 0;
    for (const int64_t count : counts) offsets_.push_back(std::exchange(total, total + padded(count)));
    first_ = device.scratch<float>(worker, total);
  }

  float* operator[](size_t piece) const { return first_ + offsets_[piece]; }

 private:
  std::vector<int64_t> offsets_;
  float* first_;
};

int64_t panel_floats(int64_t depth, int64_t columns) { return depth * round_up(columns, panel_width()); }

void pack_dense(const float* matrix, int64_t rows, int64_t columns, float* panels) {
  pack_panels({reinterpret_cast<const std::byte*>(matrix), rows, columns, columns, 1}, panels);
}

void pack_dense_transposed(const float* matrix, int64_t rows, int64_t columns, float* panels) {
  pack_panels({reinterpret_cast<const std::byte*>(matrix), columns, rows, 1, columns}, panels);
}

/// Some queries of one head, which see no key from `seen` on.
struct QueryBlock {
  /// It counts through all batches.
  int64_t head;
  int64_t first;
  int64_t count;
  int64_t seen;
};

class Heads {
 public:
  Heads(const Node& node, const Shapes& shapes)
      : queries_(shapes.sizes(node.input(0))),
        keys_(shapes.sizes(node.input(1))),
        length_(queries_[2]),
        key_count_(keys_[2]),
        key_width_(keys_[3]),
        value_width_(shapes.sizes(node.input(2))[3]),
        group_(queries_[1] / keys_[1]),
        scale_(node.attributes.real("scale", 1 / std::sqrt(static_cast<float>(key_width_)))),
        cap_(node.attributes.real("softcap", 0)),
        is_causal_(node.attributes.integer("is_causal", 0) != 0),
        window_(node.attributes.integer("window", 0)) {
    for (size_t slot = 0; slot < inputs_.size(); ++slot) inputs_[slot] = shapes.slot(node.input(slot));
    for (const Value* output : node.outputs()) outputs_.push_back(shapes.slot(output));
    if (node.input(kBias)) bias_strides_ = broadcast_strides(shapes.sizes(node.input(kBias)), 4);
  }

  void attend(const Frame& frame) const {
    const int64_t heads = queries_[0] * queries_[1];
    const int64_t blocks = divide_up(length_, kQueriesAtOnce);
    // Each share of a head packs its keys again, and takes every so many blocks, since the later cost more.
    const int64_t shares = std::min(blocks, divide_up<int64_t>(frame.pool().size(), heads));
    frame.pool().run(heads * shares, [&](int64_t task, int worker) {
      const int64_t head = task / shares;
      const Pieces room(frame.device(), worker,
                        {panel_floats(key_width_, key_count_), panel_floats(key_count_, value_width_),
                         kQueriesAtOnce * key_count_});
      pack_dense_transposed(keys_of(frame, head / group_), key_count_, key_width_, room[0]);
      pack_dense(values_of(frame, head / group_), key_count_, value_width_, room[1]);
      for (int64_t index = task % shares; index < blocks; index += shares) {
        const QueryBlock block = block_at(frame, head, index * kQueriesAtOnce);
        weigh(frame, block, room[0], room[2], nullptr);
        mix(block, room[2], room[1], value_width_,
            frame.write<float>(outputs_[0]) + row_of(block) * value_width_);
      }
    });
  }

  void pass_back(const Frame& frame) const {
    frame.pool().run(keys_[0] * keys_[1],
                     [&](int64_t shared, int worker) { pass_back(frame, shared, worker); });
  }

 private:
  enum Input : uint8_t { kQuery, kKey, kValue, kBias, kFirstPlace, kResult, kResultGradient, kInputs };

  const float* keys_of(const Frame& frame, int64_t shared) const {
    return frame.read<float>(inputs_[kKey]) + shared * key_count_ * key_width_;
  }
  const float* values_of(const Frame& frame, int64_t shared) const {
    return frame.read<float>(inputs_[kValue]) + shared * key_count_ * value_width_;
  }
  int64_t row_of(const QueryBlock& block) const { return block.head * length_ + block.first; }

  /// One past the last key that a query sees.
  int64_t end_of_view(const Frame& frame, int64_t query) const {
    const auto* first = frame.read<int64_t>(inputs_[kFirstPlace]);
    return is_causal_ ? std::clamp<int64_t>(query + 1 + (first ? *first : 0), 0, key_count_) : key_count_;
  }

  QueryBlock block_at(const Frame& frame, int64_t head, int64_t first) const {
    const int64_t count = std::min(kQueriesAtOnce, length_ - first);
    return {head, first, count, end_of_view(frame, first + count - 1)};
  }

  /// Gives the block's weights in dense rows, and with a cap also its slope at each score.
  void weigh(const Frame& frame, const QueryBlock& block, const float* turned_keys, float* weights,
             float* slopes) const {
    if (block.seen == 0) return;
    gemm({frame.read<float>(inputs_[kQuery]) + row_of(block) * key_width_, key_width_, turned_keys, weights,
          block.seen, block.count, block.seen, key_width_});
    const auto* bias = frame.read<float>(inputs_[kBias]);
    for (int64_t row = 0; row < block.count; ++row) {
      float* line = weights + row * block.seen;
      for (int64_t key = 0; key < block.seen; ++key) line[key] *= scale_;
      for (int64_t key = 0; cap_ > 0 && key < block.seen; ++key) {
        const float curve = std::tanh(line[key] / cap_);
        line[key] = curve * cap_;
        if (slopes) slopes[row * block.seen + key] = 1 - curve * curve;
      }
      const int64_t end = end_of_view(frame, block.first + row);
      int64_t begin = window_ > 0 ? std::max<int64_t>(end - window_, 0) : 0;
      if (bias) {
        const float* own = bias + block.head / queries_[1] * bias_strides_[0] +
                           block.head % queries_[1] * bias_strides_[1] +
                           (block.first + row) * bias_strides_[2];
        for (int64_t key = begin; key < end; ++key) line[key] += own[key * bias_strides_[3]];
        if (begin < end && reduce_row(Combine::Max, line + begin, end - begin) == -INFINITY) begin = end;
      }
      if (begin < end) softmax_row(line + begin, end - begin, line + begin);
      std::fill(line, line + begin, 0.0F);
      std::fill(line + end, line + block.seen, 0.0F);
    }
  }

  /// Multiplies the block's rows by those of a packed matrix of keys or values that they see.
  void mix(const QueryBlock& block, const float* rows, const float* panels, int64_t width,
           float* result) const {
    if (block.seen == 0) std::fill_n(result, block.count * width, 0.0F);
    for (int64_t column = 0; block.seen > 0 && column < width; column += panel_width()) {
      gemm({rows, block.seen, panels + column * key_count_, result + column, width, block.count,
            std::min(panel_width(), width - column), block.seen});
    }
  }

  /// Serves all the heads that share one of the keys, so that no other task adds to its sums.
  void pass_back(const Frame& frame, int64_t shared, int worker) const {
    enum Piece : uint8_t { kTurnedKeys, kTurnedValues, kKeys, kWeights, kChanges, kTurned, kSlopes, kRows };
    const int64_t scores = kQueriesAtOnce * key_count_;
    const Pieces room(frame.device(), worker,
                      {panel_floats(key_width_, key_count_), panel_floats(value_width_, key_count_),
                       panel_floats(key_count_, key_width_), scores, scores, scores, cap_ > 0 ? scores : 0,
                       panel_floats(kQueriesAtOnce, std::max(key_width_, value_width_))});
    pack_dense_transposed(keys_of(frame, shared), key_count_, key_width_, room[kTurnedKeys]);
    pack_dense_transposed(values_of(frame, shared), key_count_, value_width_, room[kTurnedValues]);
    pack_dense(keys_of(frame, shared), key_count_, key_width_, room[kKeys]);
    float* key_sums = frame.write<float>(outputs_[kKey]) + shared * key_count_ * key_width_;
    float* value_sums = frame.write<float>(outputs_[kValue]) + shared * key_count_ * value_width_;
    std::fill_n(key_sums, key_count_ * key_width_, 0.0F);
    std::fill_n(value_sums, key_count_ * value_width_, 0.0F);

    const int64_t blocks = divide_up(length_, kQueriesAtOnce);
    for (int64_t index = 0; index < group_ * blocks; ++index) {
      const QueryBlock block =
          block_at(frame, shared * group_ + index / blocks, index % blocks * kQueriesAtOnce);
      const auto add_transposed = [&](const float* factors, const float* rows, int64_t width, float* sums) {
        transpose_matrix(factors, block.seen, block.count, block.seen, room[kTurned], block.count);
        pack_dense(rows, block.count, width, room[kRows]);
        gemm({room[kTurned],
              block.count,
              room[kRows],
              sums,
              width,
              block.seen,
              width,
              block.count,
              {nullptr, sums}});
      };
      if (block.seen > 0) {
        const float* gradients = frame.read<float>(inputs_[kResultGradient]) + row_of(block) * value_width_;
        weigh(frame, block, room[kTurnedKeys], room[kWeights], room[kSlopes]);
        gemm({gradients, value_width_, room[kTurnedValues], room[kChanges], block.seen, block.count,
              block.seen, value_width_});
        through_softmax(frame, block, room[kWeights], room[kSlopes], room[kChanges]);
        add_transposed(room[kWeights], gradients, value_width_, value_sums);
        add_transposed(room[kChanges], frame.read<float>(inputs_[kQuery]) + row_of(block) * key_width_,
                       key_width_, key_sums);
      }
      mix(block, room[kChanges], room[kKeys], key_width_,
          frame.write<float>(outputs_[kQuery]) + row_of(block) * key_width_);
    }
  }

  /// Turns the gradients of the weights into those of the products. A row's weighted mean gradient is the
  /// product of its result with that result's gradient, which are much shorter.
  void through_softmax(const Frame& frame, const QueryBlock& block, const float* weights, const float* slopes,
                       float* changes) const {
    for (int64_t row = 0; row < block.count; ++row) {
      const int64_t offset = (row_of(block) + row) * value_width_;
      const float* result = frame.read<float>(inputs_[kResult]) + offset;
      const float mean = std::transform_reduce(result, result + value_width_,
                                               frame.read<float>(inputs_[kResultGradient]) + offset, 0.0F);
      for (int64_t at = row * block.seen, end = at + block.seen; at < end; ++at)
        changes[at] = (changes[at] - mean) * weights[at] * scale_;
    }
    for (int64_t at = 0; cap_ > 0 && at < block.count * block.seen; ++at) changes[at] *= slopes[at];
  }

  Sizes queries_;
  Sizes keys_;
  int64_t length_;
  int64_t key_count_;
  int64_t key_width_;
  int64_t value_width_;
  int64_t group_;
  float scale_;
  float cap_;
  bool is_causal_;
  int64_t window_;
  std::array<Slot, kInputs> inputs_{};
  std::vector<Slot> outputs_;
  Sizes bias_strides_;
};

}  // namespace

Thunk plan_head_attention(const Node& node, const Shapes& shapes) {
  return [heads = Heads(node, shapes)](const Frame& frame) { heads.attend(frame); };
}

Thunk plan_head_attention_gradient(const Node& node, const Shapes& shapes) {
  return [heads = Heads(node, shapes)](const Frame& frame) { heads.pass_back(frame); };
}

}  // namespace skewline::cpu
