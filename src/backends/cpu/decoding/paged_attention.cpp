#include "backends/cpu/decoding/paged_attention.h"

#include <atomic>
#include <cmath>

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

PagedAttention::PagedAttention(const Node& node, const Shapes& shapes)
    : heads_(node.attributes.integer("num_heads", 0)),
      layout_{node.attributes.integer("kv_num_heads", 0), shapes.sizes(node.output())[2] / heads_},
      group_(heads_ / layout_.heads),
      scale_(node.attributes.real("scale", 0)),
      softcap_(node.attributes.real("softcap", 0)),
      window_(node.attributes.integer("local_window_size", -1)),
      is_smooth_(node.attributes.integer("smooth_softmax", 0) == 1),
      sinks_(shapes.slot(node.input(AttentionSlot::kSinks))),
      result_(shapes.slot(node.output())),
      is_interleaved_(node.attributes.integer("rotary_interleaved", 0) != 0),
      bias_(shapes.slot(node.input(AttentionSlot::kBias))) {
  const int64_t width = layout_.width;
  if (width == 0) fail("its heads are empty");
  if (scale_ == 0) scale_ = 1 / std::sqrt(static_cast<float>(width));
  const Sizes query = shapes.sizes(node.input(AttentionSlot::kQuery));
  query_ = {shapes.slot(node.input(AttentionSlot::kQuery)), 0, query[2]};
  const auto projection = [&](size_t slot, int64_t heads_before) -> Projection {
    if (!node.input(slot)) return {query_.slot, heads_before * width, query[2]};
    if (shapes.sizes(node.input(slot))[1] != query[1]) fail("it needs a key and a value for each query");
    return {shapes.slot(node.input(slot)), 0, layout_.heads * width};
  };
  key_ = projection(AttentionSlot::kKey, heads_);
  value_ = projection(AttentionSlot::kValue, heads_ + layout_.heads);

  const auto require_count = [&](size_t slot, std::string_view what, int64_t count) {
    if (node.input(slot) && shapes.count(node.input(slot)) != count)
      fail("its {} must have {} elements", what, count);
    return shapes.slot(node.input(slot));
  };
  require_count(AttentionSlot::kSinks, "head_sink", heads_);
  query_.norm = require_count(AttentionSlot::kQueryNorm, "q_norm_weight", width);
  key_.norm = require_count(AttentionSlot::kKeyNorm, "k_norm_weight", width);
  const float epsilon = node.attributes.real("qk_norm_epsilon", 1e-6F);
  query_.epsilon = node.attributes.real("q_norm_epsilon", epsilon);
  key_.epsilon = node.attributes.real("k_norm_epsilon", epsilon);

  if (node.attributes.integer("do_rotary", 0) != 0) {
    const Value* cosines = node.input(AttentionSlot::kCosines);
    const Value* sines = node.input(AttentionSlot::kSines);
    if (!cosines || !sines) fail("with do_rotary, it needs a cos_cache and a sin_cache");
    rotations_ = shapes.sizes(cosines);
    if (rotations_.size() != 2 || rotations_ != shapes.sizes(sines) || 2 * rotations_[1] > width)
      fail("its cos_cache and sin_cache must be equal matrices of at most {} columns", width / 2);
    cosines_ = shapes.slot(cosines);
    sines_ = shapes.slot(sines);
  }
  if (const Value* bias = node.input(AttentionSlot::kBias)) {
    const Sizes sizes = shapes.sizes(bias);
    if (sizes.size() != 4 || (sizes[0] != 1 && sizes[0] != query[0]) ||
        (sizes[1] != 1 && sizes[1] != heads_) || sizes[2] != query[1])
      fail("its attention_bias cannot have the shape [{}]", join(sizes));
    bias_strides_ = dense_strides(sizes);
    for (const size_t axis : {0, 1}) bias_strides_[axis] *= sizes[axis] == 1 ? 0 : 1;
  }
}

void PagedAttention::read_head(const Frame& frame, const Projection& from, int64_t token, int64_t head,
                               int64_t place, float* out) const {
  const int64_t width = layout_.width;
  const float* in = frame.read<float>(from.slot) + token * from.stride + from.offset + head * width;
  if (from.norm == kNoSlot)
    std::copy_n(in, width, out);
  else
    normalize_row({frame.read<float>(from.norm), nullptr, from.epsilon, false}, in, width, out);
  if (cosines_ == kNoSlot) return;
  if (place < 0 || place >= rotations_[0])
    fail("position {} is outside its cos_cache, which has {} rows", place, rotations_[0]);
  const int64_t pairs = rotations_[1];
  const int64_t offset = place * pairs * static_cast<int64_t>(sizeof(float));
  rotate_pairs(frame.bytes(cosines_) + offset, frame.bytes(sines_) + offset, pairs, is_interleaved_, out);
}

void PagedAttention::read_key(const Frame& frame, int64_t token, int64_t head, int64_t place,
                              float* key) const {
  read_head(frame, key_, token, head, place, key);
}

const float* PagedAttention::value_of(const Frame& frame, int64_t token, int64_t head) const {
  return frame.read<float>(value_.slot) + token * value_.stride + value_.offset + head * layout_.width;
}

void PagedAttention::append(const Frame& frame, const Sequence& sequence,
                            std::span<const int64_t> places) const {
  const int64_t width = layout_.width;
  frame.pool().run_ranges(
      layout_.heads * sequence.tokens, rows_per_task(4 * width), [&](int64_t begin, int64_t end, int worker) {
        auto* key = frame.device().scratch<float>(worker, width);
        for (int64_t index = begin; index < end; ++index) {
          const int64_t head = index / sequence.tokens;
          const int64_t token = sequence.first_token + index % sequence.tokens;
          const int64_t position = sequence.past + index % sequence.tokens;
          const int64_t column = position % kPagePositions;
          float* page = sequence.pages[position / kPagePositions] + head * layout_.head_floats();
          read_key(frame, token, head, places[token], key);
          for (int64_t i = 0; i < width; ++i) page[i * kPagePositions + column] = key[i];
          std::copy_n(value_of(frame, token, head), width,
                      page + layout_.key_floats() + column * layout_.value_stride());
        }
      });
}

Sight PagedAttention::sight_of(const Frame& frame, const Block& block, int64_t row) const {
  const int64_t token = block.first + row / group_;
  const int64_t end = block.sequence->past + token + 1;
  Sight sight{window_ > 0 ? std::max<int64_t>(end - window_, 0) : 0, end, nullptr};
  if (bias_ == kNoSlot) return sight;
  if (end > bias_strides_[2]) fail("its attention_bias covers {} keys, not {}", bias_strides_[2], end);
  sight.bias = frame.read<float>(bias_) + block.batch * bias_strides_[0] +
               (block.head * group_ + row % group_) * bias_strides_[1] + token * bias_strides_[2];
  return sight;
}

void PagedAttention::read_queries(const Frame& frame, const Block& block, std::span<const int64_t> places,
                                  float* queries) const {
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t token = block.sequence->first_token + block.first + row / group_;
    read_head(frame, query_, token, block.head * group_ + row % group_, places[token],
              queries + row * layout_.width);
  }
  combine_rows(Combine::Sum, &queries, 1, block.rows * layout_.width, scale_, queries);
}

/// A sink is a score that has no value.
void PagedAttention::start_totals(const Frame& frame, const Block& block, float* totals) const {
  const int64_t stride = partial_floats(layout_);
  std::fill_n(totals, block.rows * stride, 0.0F);
  const auto* sinks = frame.read<float>(sinks_);
  for (int64_t row = 0; row < block.rows; ++row) {
    float* statistics = totals + row * stride + layout_.value_stride();
    statistics[0] = sinks ? sinks[block.head * group_ + row % group_] : is_smooth_ ? 0 : -INFINITY;
    statistics[1] = sinks || is_smooth_ ? 1 : 0;
  }
}

void PagedAttention::write_result(const Frame& frame, const Block& block, const float* totals) const {
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t token = block.sequence->first_token + block.first + row / group_;
    const float* total = totals + row * partial_floats(layout_);
    combine_rows(
        Combine::Sum, &total, 1, layout_.width, 1 / total[layout_.value_stride() + 1],
        frame.write<float>(result_) + (token * heads_ + block.head * group_ + row % group_) * layout_.width);
  }
}

void PagedAttention::run(const Frame& frame, std::span<const Sequence> sequences,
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
    append(frame, sequence, places);
    for (int64_t head = 0; head < layout_.heads; ++head) {
      for (int64_t first = 0; first < sequence.tokens; first += block_tokens) {
        Block& block = blocks.emplace_back(&sequence, batch, head, first,
                                           std::min(block_tokens, sequence.tokens - first) * group_);
        block.first_span = sight_of(frame, block, 0).first / kSpanKeys;
        block.spans = divide_up(sight_of(frame, block, block.rows - 1).end, kSpanKeys) - block.first_span;
        block.unfinished = sequence.tokens == 1 && frame.pool().size() > 1 ? block.spans : 1;
        if (block.unfinished > 1)
          block.partials = std::exchange(shared_floats, shared_floats + block.spans * block.rows * stride);
        for (int64_t span = 0; span < block.unfinished; ++span) tasks.emplace_back(blocks.size() - 1, span);
      }
    }
    ++batch;
  }
  const Buffer shared(shared_floats * sizeof(float));

  frame.pool().run(std::ssize(tasks), [&](int64_t task, int worker) {
    Block& block = blocks[tasks[task].first];
    const int64_t rows = block.rows;
    auto* totals = frame.device().scratch<float>(
        worker, rows * (2 * stride + kSpanKeys + layout_.width) + rows * sizeof(Sight) / sizeof(float));
    float* partials = totals + rows * stride;
    float* scores = partials + rows * stride;
    const std::span sights(reinterpret_cast<Sight*>(scores + rows * kSpanKeys), rows);
    auto* queries = reinterpret_cast<float*>(sights.data() + rows);
    for (int64_t row = 0; row < rows; ++row) sights[row] = sight_of(frame, block, row);
    read_queries(frame, block, places, queries);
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
    start_totals(frame, block, totals);
    for (int64_t span = 0; span < block.spans; ++span) {
      if (!is_shared) attend(span, partials);
      merge_partials(layout_, rows, is_shared ? shared_at(span) : partials, totals);
    }
    write_result(frame, block, totals);
  });
}

}  // namespace skewline::cpu
