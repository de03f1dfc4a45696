#include "backends/cpu/decoding/paged_attention.h"

#include <atomic>
#include <cmath>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/rows.h"
#include "base/text.h"

namespace skewline::cpu {

/// Some tokens of one sequence, with all the queries that share one head of keys. A row is one such query.
struct PagedAttention::Block {
  const Sequence* sequence;
  int64_t batch;
  int64_t head;
  /// Among the new tokens of the sequence.
  int64_t first;
  int64_t rows;
  int64_t first_span = 0;
  int64_t spans = 0;
  /// Where its spans are tasks of their own: the first of their partial results, and how many are to come.
  int64_t partials = -1;
  alignas(std::atomic_ref<int64_t>::required_alignment) int64_t unfinished = 0;
};

PagedAttention::PagedAttention(const Node& node, const InputSizes& sizes)
    : heads_(node.attributes.integer("num_heads", 0)),
      layout_{node.attributes.integer("kv_num_heads", 0), 0},
      group_(heads_ / layout_.heads),
      scale_(node.attributes.real("scale", 0)),
      softcap_(node.attributes.real("softcap", 0)),
      window_(node.attributes.integer("local_window_size", -1)),
      is_causal_(!node.is(kJoinedAttention)),
      is_smooth_(node.attributes.integer("smooth_softmax", 0) == 1),
      spares_blind_(node.attributes.integer("spares_blind", 0) != 0),
      is_interleaved_(node.attributes.integer("rotary_interleaved", 0) != 0) {
  const Sizes& query = sizes[AttentionSlot::kQuery];
  const int64_t width = layout_.width =
      query[2] / (node.input(AttentionSlot::kKey) ? heads_ : heads_ + 2 * layout_.heads);
  if (width == 0) fail("its heads are empty");
  if (scale_ == 0) scale_ = 1 / std::sqrt(static_cast<float>(width));
  query_ = {AttentionSlot::kQuery, 0, query[2]};
  const auto projection = [&](size_t slot, int64_t heads_before) -> Projection {
    if (!node.input(slot)) return {query_.slot, heads_before * width, query[2]};
    if (sizes[slot][1] != query[1]) fail("it needs a key and a value for each query");
    return {slot, 0, layout_.heads * width};
  };
  key_ = projection(AttentionSlot::kKey, heads_);
  value_ = projection(AttentionSlot::kValue, heads_ + layout_.heads);

  const auto require_count = [&](size_t slot, std::string_view what, int64_t count) {
    if (node.input(slot) && element_count(sizes[slot]) != count)
      fail("its {} must have {} elements", what, count);
  };
  require_count(AttentionSlot::kSinks, "head_sink", heads_);
  require_count(AttentionSlot::kQueryNorm, "q_norm_weight", width);
  require_count(AttentionSlot::kKeyNorm, "k_norm_weight", width);
  const float epsilon = node.attributes.real("qk_norm_epsilon", 1e-6F);
  query_norm_ = {AttentionSlot::kQueryNorm, node.attributes.real("q_norm_epsilon", epsilon)};
  key_norm_ = {AttentionSlot::kKeyNorm, node.attributes.real("k_norm_epsilon", epsilon)};

  if (node.attributes.integer("do_rotary", 0) != 0) {
    if (!node.input(AttentionSlot::kCosines) || !node.input(AttentionSlot::kSines))
      fail("with do_rotary, it needs a cos_cache and a sin_cache");
    rotations_ = sizes[AttentionSlot::kCosines];
    if (rotations_.size() != 2 || rotations_ != sizes[AttentionSlot::kSines] || 2 * rotations_[1] > width)
      fail("its cos_cache and sin_cache must be equal matrices of at most {} columns", width / 2);
  }
  if (node.input(AttentionSlot::kBias)) {
    const Sizes& bias = sizes[AttentionSlot::kBias];
    const std::array rows{query[0], heads_, query[1]};
    const auto fits = [&](int axis) { return bias[axis] == 1 || bias[axis] == rows[axis]; };
    if (bias.size() != 4 || !fits(0) || !fits(1) || !fits(2) || (is_causal_ && bias[2] != query[1]))
      fail("its attention_bias cannot have the shape [{}]", join(bias));
    bias_strides_ = dense_strides(bias);
    for (const size_t axis : {0, 1, 2}) bias_strides_[axis] *= bias[axis] == 1 ? 0 : 1;
    bias_strides_[3] = bias[3];
  }
}

const float* PagedAttention::head_of(const Operands& operands, const Projection& from, int64_t token,
                                     int64_t head) const {
  return operands.floats(from.slot) + token * from.stride + from.offset + head * layout_.width;
}

void PagedAttention::read_head(const Operands& operands, const float* head, const Norm& norm, int64_t place,
                               float* out) const {
  if (const float* weights = operands.floats(norm.slot))
    normalize_row({weights, nullptr, norm.epsilon, false}, head, layout_.width, out);
  else
    std::copy_n(head, layout_.width, out);
  if (rotations_.empty()) return;
  if (place < 0 || place >= rotations_[0])
    fail("position {} is outside its cos_cache, which has {} rows", place, rotations_[0]);
  const int64_t pairs = rotations_[1];
  const auto row_of = [&](size_t slot) {
    return static_cast<const std::byte*>(operands.inputs[slot]) + place * pairs * sizeof(float);
  };
  rotate_pairs(row_of(AttentionSlot::kCosines), row_of(AttentionSlot::kSines), pairs, is_interleaved_, out);
}

void PagedAttention::append(const Operands& operands, const Sequence& sequence,
                            std::span<const int64_t> places) const {
  const int64_t width = layout_.width;
  operands.device.pool().run_ranges(
      layout_.heads * sequence.tokens, rows_per_task(4 * width), [&](int64_t begin, int64_t end, int worker) {
        auto* key = operands.device.scratch<float>(worker, width);
        for (int64_t index = begin; index < end; ++index) {
          const int64_t head = index / sequence.tokens;
          const int64_t token = sequence.first_token + index % sequence.tokens;
          const int64_t position = sequence.past + index % sequence.tokens;
          const int64_t column = position % kPagePositions;
          float* page = sequence.pages[position / kPagePositions] + head * layout_.head_floats();
          read_head(operands, head_of(operands, key_, token, head), key_norm_, places[token], key);
          for (int64_t i = 0; i < width; ++i) page[i * kPagePositions + column] = key[i];
          std::copy_n(head_of(operands, value_, token, head), width,
                      page + layout_.key_floats() + column * layout_.value_stride());
        }
      });
}

Sight PagedAttention::sight_of(const Operands& operands, const Block& block, int64_t row) const {
  const int64_t token = block.first + row / group_;
  const int64_t end = block.sequence->past + (is_causal_ ? token + 1 : block.sequence->tokens);
  Sight sight{window_ > 0 ? std::max<int64_t>(end - window_, 0) : 0, end, nullptr};
  if (bias_strides_.empty()) return sight;
  if (end > bias_strides_[3]) fail("its attention_bias covers {} keys, not {}", bias_strides_[3], end);
  sight.bias = operands.floats(AttentionSlot::kBias) + block.batch * bias_strides_[0] +
               (block.head * group_ + row % group_) * bias_strides_[1] + token * bias_strides_[2];
  return sight;
}

void PagedAttention::read_queries(const Operands& operands, const Block& block,
                                  std::span<const int64_t> places, float* queries) const {
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t token = block.sequence->first_token + block.first + row / group_;
    read_head(operands, head_of(operands, query_, token, block.head * group_ + row % group_), query_norm_,
              places[token], queries + row * layout_.width);
  }
  combine_rows(Combine::Sum, &queries, 1, block.rows * layout_.width, scale_, queries);
}

/// A sink is a score that has no value.
void PagedAttention::start_totals(const Operands& operands, const Block& block, float* totals) const {
  const int64_t stride = partial_floats(layout_);
  std::fill_n(totals, block.rows * stride, 0.0F);
  const float* sinks = operands.floats(AttentionSlot::kSinks);
  for (int64_t row = 0; row < block.rows; ++row) {
    float* statistics = totals + row * stride + layout_.value_stride();
    statistics[0] = sinks ? sinks[block.head * group_ + row % group_] : is_smooth_ ? 0 : -INFINITY;
    statistics[1] = sinks || is_smooth_ ? 1 : 0;
  }
}

void PagedAttention::write_result(const Operands& operands, const Block& block, const float* totals) const {
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t token = block.sequence->first_token + block.first + row / group_;
    const float* total = totals + row * partial_floats(layout_);
    const float weight = total[layout_.value_stride() + 1];
    float* result = operands.result + (token * heads_ + block.head * group_ + row % group_) * layout_.width;
    if (spares_blind_ && !(weight > 0))
      std::fill_n(result, layout_.width, 0.0F);
    else
      combine_rows(Combine::Sum, &total, 1, layout_.width, 1 / weight, result);
  }
}

void PagedAttention::run(const Operands& operands, std::span<const Sequence> sequences,
                         std::span<const int64_t> places) const {
  constexpr int64_t kBlockRows = 48;
  const int64_t block_tokens = std::max<int64_t>(kBlockRows / group_, 1);
  const int64_t stride = partial_floats(layout_);
  std::vector<Block> blocks;
  // Of a block and a span. A lone token has too few heads to keep all threads busy, so its spans are shared
  // out.
  std::vector<std::pair<size_t, int64_t>> tasks;
  int64_t shared_floats = 0;
  for (int64_t batch = 0; const Sequence& sequence : sequences) {
    append(operands, sequence, places);
    for (int64_t head = 0; head < layout_.heads; ++head) {
      for (int64_t first = 0; first < sequence.tokens; first += block_tokens) {
        Block& block = blocks.emplace_back(&sequence, batch, head, first,
                                           std::min(block_tokens, sequence.tokens - first) * group_);
        block.first_span = sight_of(operands, block, 0).first / kSpanKeys;
        block.spans = divide_up(sight_of(operands, block, block.rows - 1).end, kSpanKeys) - block.first_span;
        block.unfinished = sequence.tokens == 1 && operands.device.pool().size() > 1 ? block.spans : 1;
        if (block.unfinished > 1)
          block.partials = std::exchange(shared_floats, shared_floats + block.spans * block.rows * stride);
        for (int64_t span = 0; span < block.unfinished; ++span) tasks.emplace_back(blocks.size() - 1, span);
      }
    }
    ++batch;
  }
  const Buffer shared(shared_floats * sizeof(float));

  operands.device.pool().run(std::ssize(tasks), [&](int64_t task, int worker) {
    Block& block = blocks[tasks[task].first];
    const int64_t rows = block.rows;
    auto* totals = operands.device.scratch<float>(
        worker, rows * (2 * stride + kSpanKeys + layout_.width) + rows * sizeof(Sight) / sizeof(float));
    float* partials = totals + rows * stride;
    float* scores = partials + rows * stride;
    const std::span sights(reinterpret_cast<Sight*>(scores + rows * kSpanKeys), rows);
    auto* queries = reinterpret_cast<float*>(sights.data() + rows);
    for (int64_t row = 0; row < rows; ++row) sights[row] = sight_of(operands, block, row);
    read_queries(operands, block, places, queries);
    const auto attend = [&](int64_t span, float* results) {
      attend_span({layout_, block.head, block.sequence->pages, (block.first_span + span) * kSpanKeys, queries,
                   sights, softcap_, scores, results});
    };
    const auto shared_at = [&](int64_t span) {
      return shared.as<float>() + block.partials + span * rows * stride;
    };
    const bool is_shared = block.partials >= 0;
    if (is_shared) {
      attend(tasks[task].second, shared_at(tasks[task].second));
      // Whoever ends last merges them all, which saves a barrier.
      if (std::atomic_ref(block.unfinished).fetch_sub(1, std::memory_order_acq_rel) > 1) return;
    }
    start_totals(operands, block, totals);
    for (int64_t span = 0; span < block.spans; ++span) {
      if (!is_shared) attend(span, partials);
      merge_partials(layout_, rows, is_shared ? shared_at(span) : partials, totals);
    }
    write_result(operands, block, totals);
  });
}

}  // namespace skewline::cpu
