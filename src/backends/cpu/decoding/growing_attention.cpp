// Attention whose past is an input, and whose present is a result. Both grow with each token, so it runs
// between two regions, and those need no new plan.
#include "backends/cpu/decoding/growing_cache.h"
#include "backends/cpu/decoding/paged_attention.h"
#include "backends/cpu/dynamic/dynamic_kernel.h"
#include "backends/cpu/program/charged_tensor.h"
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

/// One run of a node.
class GrowingAttention {
 public:
  GrowingAttention(const Node& node, std::span<const Tensor> inputs, Device& device)
      : node_(node), device_(device) {
    std::ranges::copy(inputs.first(std::min(inputs.size(), inputs_.size())), inputs_.begin());
    result_sizes_ = infer_from_tensors(node, inputs).front().sizes().value();
    batch = result_sizes_[0];
    tokens = result_sizes_[1];
    if (inputs_[AttentionSlot::kPastKey]) held = inputs_[AttentionSlot::kPastKey].shape()[2];
  }

  Tensor& operator[](size_t slot) { return inputs_[slot]; }

  /// Each sequence has so many of the `held` positions, and each token is rotated for one of the `places`.
  std::vector<Tensor> attend(std::span<const int64_t> pasts, std::span<const int64_t> places,
                             int64_t positions) {
    Tensor result = charged_tensor(DType::Float32, result_sizes_, device_.budget());
    PagedAttention::InputSizes sizes;
    PagedAttention::Operands operands{{}, result.mutable_data<float>().data(), device_};
    for (const size_t slot : PagedAttention::kRead) {
      if (!inputs_[slot]) continue;
      sizes[slot] = inputs_[slot].shape();
      operands.inputs[slot] = PagedAttention::is_table(slot) ? inputs_[slot].bytes().data()
                                                             : TensorStorage::aligned(inputs_[slot]);
    }
    const PagedAttention attention(node_, sizes);
    const PageLayout& layout = attention.layout();
    const Tensor& keys = inputs_[AttentionSlot::kPastKey];
    // A caller who keeps the past in arrays of its own will read the present. And a budget could not tell
    // when the last holder of a page is the caller.
    const bool is_eager = device_.budget() || (keys && TensorStorage::is_view(keys));
    int64_t pages = 0;
    for (const int64_t past : pasts) pages += divide_up(past + tokens, kPagePositions);
    const auto cache = std::make_shared<GrowingCache>(
        layout, keys, inputs_[AttentionSlot::kPastValue], pasts, tokens, device_.pool(),
        is_eager ? device_.shared_scratch<float>(pages * layout.floats()) : nullptr);
    std::vector<PagedAttention::Sequence> sequences;
    sequences.reserve(batch);
    for (int64_t index = 0; index < batch; ++index)
      sequences.push_back({index * tokens, tokens, pasts[index], cache->pages(index)});
    attention.run(operands, sequences, places);

    auto [all_keys, all_values] =
        is_eager ? copies_of(*cache, pasts, {batch, layout.heads, positions, layout.width})
                 : GrowingCache::tensors_of(cache, positions);
    return {std::move(result), std::move(all_keys), std::move(all_values)};
  }

  int64_t batch;
  int64_t tokens;
  /// The positions that the past has room for.
  int64_t held = 0;

 private:
  std::array<Tensor, 2> copies_of(const GrowingCache& cache, std::span<const int64_t> pasts,
                                  const Sizes& sizes) const {
    std::array<Tensor, 2> halves;
    for (Tensor& half : halves) half = charged_tensor(DType::Float32, sizes, device_.budget());
    device_.pool().run(2 * sizes[0] * sizes[1], [&](int64_t task, int) {
      const int64_t head = task / 2;
      float* present = halves[task % 2].mutable_data<float>().data();
      // The past has its whole pages in the right order already.
      const int64_t pages = pasts[head / sizes[1]] / kPagePositions;
      if (pages > 0) {
        std::copy_n(inputs_[AttentionSlot::kPastKey + task % 2].data<float>().data() + head * held * sizes[3],
                    pages * kPagePositions * sizes[3], present + head * sizes[2] * sizes[3]);
      }
      cache.copy_head(task % 2 == 0, head, sizes[2], present, pages);
    });
    return halves;
  }

  const Node& node_;
  Device& device_;
  std::array<Tensor, AttentionSlot::kCount> inputs_;
  Sizes result_sizes_;
};

std::vector<Tensor> attend_in_groups(const Node& node, std::span<const Tensor> inputs, Device& device) {
  GrowingAttention run(node, inputs, device);
  const int64_t total = run[AttentionSlot::kTotalLength].data<int32_t>().front();
  // Shorter sequences are then padded at their ends.
  const bool is_first_prompt = run.tokens == total;
  const Tensor& given = run[AttentionSlot::kPositions];
  if (given && given.size() < (is_first_prompt ? 1 : run.batch * run.tokens))
    fail("its position_ids must have one for each token");
  const int64_t* positions = given ? given.data<int64_t>().data() : nullptr;

  std::vector<int64_t> pasts;
  std::vector<int64_t> places;
  for (const int64_t last : run[AttentionSlot::kLengths].data<int32_t>()) {
    const int64_t past = pasts.emplace_back(is_first_prompt ? 0 : last + 1 - run.tokens);
    if (last < 0 || last >= std::max(run.held, total) || past < 0 || past > run.held)
      fail("a seqlens_k of {} does not fit {} new tokens, a past of {} and a total of {}", last, run.tokens,
           run.held, total);
    for (int64_t token = 0; token < run.tokens; ++token)
      places.push_back(!positions        ? past + token
                       : is_first_prompt ? positions[0] + token
                                         : positions[places.size()]);
  }
  return run.attend(pasts, places, std::max(run.held, total));
}

/// Gives a bias all four axes, and an element for each key.
Tensor bias_for_keys(const Tensor& bias, int64_t keys, bool may_be_longer, const Device& device) {
  Sizes sizes = bias.shape();
  sizes.insert(sizes.begin(), 4 - sizes.size(), 1);
  if (sizes.back() == keys || (may_be_longer && sizes.back() > keys)) return bias.reshaped(sizes);
  if (sizes.back() != 1) fail("its mask covers {} keys, not {}", sizes.back(), keys);
  sizes.back() = keys;
  Tensor repeated = charged_tensor(DType::Float32, sizes, device.budget());
  for (float* row = repeated.mutable_data<float>().data(); const float term : bias.data<float>())
    row = std::fill_n(row, keys, term);
  return repeated;
}

std::vector<Tensor> attend_to_joined(const Node& node, std::span<const Tensor> inputs, Device& device) {
  GrowingAttention run(node, inputs, device);
  const int64_t keys = run.held + run.tokens;
  if (Tensor& bias = run[AttentionSlot::kBias])
    bias = bias_for_keys(bias, keys, node.attributes.integer("cuts_mask", 0) != 0, device);
  return run.attend(std::vector(run.batch, run.held), std::vector<int64_t>(run.batch * run.tokens), keys);
}

/// A carried state ends in an Identity, whose region would otherwise be planned for each length.
bool passes_on_cache(const Node& node) {
  const Node* maker = node.input(0)->producer();
  return maker && (maker->is(kJoinedAttention) || maker->type == "GroupQueryAttention");
}

std::vector<Tensor> pass_on(const Node&, std::span<const Tensor> inputs, Device&) { return {inputs[0]}; }

}  // namespace

std::vector<DynamicKernel> growing_attention_kernels() {
  return {{"GroupQueryAttention", is_plain_grouped_attention, attend_in_groups, kMicrosoftDomain},
          {kJoinedAttention, [](const Node&) { return true; }, attend_to_joined},
          {"Identity", passes_on_cache, pass_on}};
}

}  // namespace skewline::cpu
