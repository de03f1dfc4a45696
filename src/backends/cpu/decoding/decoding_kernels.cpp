#include <cstring>

#include "backends/cpu/decoding/paged_attention.h"
#include "backends/cpu/vector/gemm.h"
#include "base/fail.h"
#include "ops/operator_table.h"

namespace skewline::cpu {
namespace {

/// Each release adds forms to the operator, so whatever is not known here is left to ONNX Runtime.
bool is_plain_grouped_attention(const Node& node) {
  const auto is_known = [&](const Attribute& attribute) {
    constexpr std::array kUnderstood{
        "num_heads",      "kv_num_heads",       "scale",          "softcap",   "local_window_size",
        "do_rotary",      "rotary_interleaved", "smooth_softmax", "qk_output", "qk_norm_epsilon",
        "q_norm_epsilon", "k_norm_epsilon"};
    const std::string& name = attribute.name;
    if (name == "causal") return node.attributes.integer(name, 0) == 1;
    if (name.ends_with("_quant_type")) return node.attributes.string(name, "") == "NONE";
    if (name == "kv_cache_bit_width" || name == "sliding_window_cache")
      return node.attributes.integer(name, 1) == 0;
    return std::ranges::count(kUnderstood, name) > 0;
  };
  for (size_t slot = 0; slot < node.inputs().size(); ++slot) {
    DType wanted = DType::Float32;
    if (slot == AttentionSlot::kLengths || slot == AttentionSlot::kTotalLength) wanted = DType::Int32;
    if (slot == AttentionSlot::kPositions) wanted = DType::Int64;
    const bool is_taken = slot < AttentionSlot::kCount && slot != AttentionSlot::kKeyScale &&
                          slot != AttentionSlot::kValueScale;
    if (node.input(slot) && (!is_taken || node.input(slot)->dtype != wanted)) return false;
  }
  const Value* key = node.input(AttentionSlot::kKey);
  const Value* query = node.input(AttentionSlot::kQuery);
  if (key && key->rank() == 3 && query->rank() == 3 &&
      (key->dim(1) == 0 || key->dim(1).differs_from(query->dim(1))))
    return false;
  return std::ranges::all_of(node.attributes, is_known) &&
         node.attributes.integer("local_window_size", -1) != 0 &&
         (node.output_count() < 4 || !node.output(3)->is_used());
}

/// With the past as an input and the present as a result. The past is laid out in pages for each request.
class GroupedAttention {
 public:
  GroupedAttention(const Node& node, const Shapes& shapes)
      : attention_(node, shapes),
        batch_(shapes.sizes(node.output())[0]),
        tokens_(shapes.sizes(node.output())[1]),
        total_(shapes.facts(node.input(AttentionSlot::kTotalLength)).integers().value().front()),
        lengths_(shapes.slot(node.input(AttentionSlot::kLengths))),
        positions_(shapes.slot(node.input(AttentionSlot::kPositions))) {
    if (const Value* past = node.input(AttentionSlot::kPastKey)) held_ = shapes.sizes(past)[2];
    for (size_t index = 0; index < 2; ++index) {
      past_[index] = shapes.slot(node.input(AttentionSlot::kPastKey + index));
      present_[index] = index + 1 < node.output_count() ? shapes.slot(node.output(index + 1)) : kNoSlot;
    }
    if (const Value* positions = node.input(AttentionSlot::kPositions);
        positions && shapes.count(positions) < (is_first_prompt() ? 1 : batch_ * tokens_))
      fail("its position_ids must have one for each token");
  }

  void operator()(const Frame& frame) const {
    const PageLayout& layout = attention_.layout();
    const auto* positions = frame.read<int64_t>(positions_);
    std::vector<PagedAttention::Sequence> sequences;
    std::vector<int64_t> places;
    int64_t most_pages = 0;
    for (int64_t batch = 0; batch < batch_; ++batch) {
      const int64_t past = sequences.emplace_back(batch * tokens_, tokens_, past_of(frame, batch)).past;
      most_pages = std::max(most_pages, divide_up(past + tokens_, kPagePositions));
      for (int64_t token = 0; token < tokens_; ++token) {
        places.push_back(!positions          ? past + token
                         : is_first_prompt() ? positions[0] + token
                                             : positions[batch * tokens_ + token]);
      }
    }
    std::vector<float*> pages(batch_ * most_pages);
    auto* memory = frame.device().shared_scratch<float>(pages.size() * layout.floats());
    for (size_t page = 0; page < pages.size(); ++page) pages[page] = memory + page * layout.floats();
    for (int64_t batch = 0; batch < batch_; ++batch)
      sequences[batch].pages = std::span(pages).subspan(batch * most_pages, most_pages);

    frame.pool().run(batch_ * layout.heads, [&](int64_t index, int) {
      page_past(frame, sequences[index / layout.heads], index);
      write_present(frame, sequences[index / layout.heads], index, places);
    });
    attention_.run(frame, sequences, places);
  }

 private:
  /// Shorter sequences are then padded at their ends.
  bool is_first_prompt() const { return tokens_ == total_; }

  int64_t past_of(const Frame& frame, int64_t batch) const {
    const int64_t length = int64_t{frame.read<int32_t>(lengths_)[batch]} + 1;
    const int64_t past = is_first_prompt() ? 0 : length - tokens_;
    if (length < 1 || length > std::max(held_, total_) || past < 0 || past > held_)
      fail("a seqlens_k of {} does not fit {} new tokens, a past of {} and a total of {}", length - 1,
           tokens_, held_, total_);
    return past;
  }

  /// `index` counts the heads of all sequences.
  void page_past(const Frame& frame, const PagedAttention::Sequence& sequence, int64_t index) const {
    const PageLayout& layout = attention_.layout();
    for (int64_t first = 0; first < sequence.past + tokens_; first += kPagePositions) {
      float* page = sequence.pages[first / kPagePositions] + index % layout.heads * layout.head_floats();
      const int64_t count = std::min(kPagePositions, sequence.past - first);
      if (count < kPagePositions || layout.value_stride() > layout.width)
        std::fill_n(page, layout.head_floats(), 0.0F);
      if (count <= 0) continue;
      const int64_t offset = (index * held_ + first) * layout.width;
      transpose_matrix(frame.read<float>(past_[0]) + offset, layout.width, count, layout.width, page,
                       kPagePositions);
      const float* values = frame.read<float>(past_[1]) + offset;
      for (int64_t row = 0; row < count; ++row)
        std::copy_n(values + row * layout.width, layout.width,
                    page + layout.key_floats() + row * layout.value_stride());
    }
  }

  void write_present(const Frame& frame, const PagedAttention::Sequence& sequence, int64_t index,
                     const std::vector<int64_t>& places) const {
    const auto [heads, width] = attention_.layout();
    const int64_t length = std::max(held_, total_) * width;
    for (size_t kind = 0; kind < 2; ++kind) {
      if (present_[kind] == kNoSlot) continue;
      float* const first = frame.write<float>(present_[kind]) + index * length;
      float* next = first;
      if (sequence.past > 0)
        next =
            std::copy_n(frame.read<float>(past_[kind]) + index * held_ * width, sequence.past * width, next);
      for (int64_t token = sequence.first_token; token < sequence.first_token + tokens_;
           ++token, next += width) {
        if (kind == 0)
          attention_.read_key(frame, token, index % heads, places[token], next);
        else
          std::copy_n(attention_.value_of(frame, token, index % heads), width, next);
      }
      std::fill(next, first + length, 0.0F);
    }
  }

  PagedAttention attention_;
  int64_t batch_;
  int64_t tokens_;
  int64_t total_;
  /// The positions that the past has room for.
  int64_t held_ = 0;
  Slot lengths_;
  Slot positions_;
  /// Of the keys and of the values.
  std::array<Slot, 2> past_{};
  std::array<Slot, 2> present_{};
};

Thunk plan_grouped_attention(const Node& node, const Shapes& shapes) {
  return GroupedAttention(node, shapes);
}

Thunk plan_cached_attention(const Node& node, const Shapes& shapes) {
  return [attention = PagedAttention(node, shapes), handle = *node.attributes.find<Tensor>("pages"),
          layer = node.attributes.integer("layer", 0), tokens = shapes.sizes(node.output())[1],
          table = shapes.slot(node.input(AttentionSlot::kPageTable))](const Frame& frame) {
    std::vector<PagedAttention::Sequence> sequences;
    std::vector<int64_t> places;
    std::vector<std::vector<float*>> pages;
    for (const auto* entry = frame.read<int32_t>(table); std::ssize(places) < tokens;) {
      const int64_t count = entry[0];
      const int64_t past = entry[1];
      const std::span numbers(entry + 2, divide_up(past + count, kPagePositions));
      PageStore::of(handle).find(layer, attention.layout(), numbers, pages.emplace_back());
      sequences.push_back({std::ssize(places), count, past, pages.back()});
      for (int64_t token = 0; token < count; ++token) places.push_back(past + token);
      entry += 2 + numbers.size();
    }
    attention.run(frame, sequences, places);
  };
}

}  // namespace

std::vector<KernelInfo> decoding_kernels() {
  return {
      {{"GroupQueryAttention"},
       is_plain_grouped_attention,
       load_nothing<plan_grouped_attention>,
       false,
       kMicrosoftDomain},
      {{kCachedAttention}, [](const Node&) { return true; }, load_nothing<plan_cached_attention>},
  };
}

}  // namespace skewline::cpu
