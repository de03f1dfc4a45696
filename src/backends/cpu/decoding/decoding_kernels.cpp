#include "backends/cpu/decoding/paged_attention.h"
#include "backends/cpu/kernels/kernel.h"

namespace skewline::cpu {
namespace {

Thunk plan_cached_attention(const Node& node, const Shapes& shapes) {
  PagedAttention::InputSizes sizes;
  std::vector<std::pair<size_t, Slot>> read;
  for (const size_t input : PagedAttention::kRead) {
    if (!node.input(input)) continue;
    sizes[input] = shapes.sizes(node.input(input));
    read.emplace_back(input, shapes.slot(node.input(input)));
  }
  return [attention = PagedAttention(node, sizes), read, handle = *node.attributes.find<Tensor>("pages"),
          layer = node.attributes.integer("layer", 0), tokens = shapes.sizes(node.output())[1],
          table = shapes.slot(node.input(AttentionSlot::kPageTable)),
          result = shapes.slot(node.output())](const Frame& frame) {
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
    PagedAttention::Operands operands{{}, frame.write<float>(result), frame.device()};
    for (const auto& [input, slot] : read) {
      operands.inputs[input] = frame.bytes(slot);
      if (!PagedAttention::is_table(input)) operands.inputs[input] = frame.read<float>(slot);
    }
    attention.run(operands, sequences, places);
  };
}

}  // namespace

std::vector<KernelInfo> decoding_kernels() {
  return {{{kCachedAttention}, [](const Node&) { return true; }, load_nothing<plan_cached_attention>}};
}

}  // namespace skewline::cpu
