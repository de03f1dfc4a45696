#include "generation/decoders/paging.h"

#include <unordered_set>

#include "backends/backend.h"
#include "backends/cpu/blocked/block_rules.h"
#include "backends/cpu/decoding/joined_attention.h"
#include "backends/cpu/decoding/page_store.h"
#include "compiler/compile.h"
#include "ir/copy.h"
#include "ops/infer.h"
#include "rewrite/driver.h"

namespace skewline::generation {
namespace {

Role role_of_value(const Value* value) {
  return value && !value->producer() && !value->is_constant() ? role_of(value->name) : Role::Unknown;
}

/// Exporters compute a mask in too many ways to be understood, so the architecture must vouch for it.
bool masks_only_the_future(const ModelFolder& folder) {
  constexpr std::array kCausal{"gpt2",  "gpt_neox", "llama", "mistral", "qwen2",
                               "qwen3", "gemma",    "phi",   "olmo"};
  return !folder.has_window && std::ranges::count(kCausal, folder.architecture) > 0;
}

/// Puts its own layer of a cache behind each attention.
class Pager {
 public:
  explicit Pager(Graph& graph)
      : table_(graph.add_input({kPageTablePort, {DType::Int32, Shape{Dim::named(kPageTablePort)}}})) {}

  Rule grouped_rule() {
    return Rule("page-grouped-attention", "").replace([this](Node& node, Builder& b) -> Replacement {
      const Value* positions = node.input(AttentionSlot::kPositions);
      if (!cpu::is_microsoft(node, "GroupQueryAttention") || !cpu_backend().supports(node) ||
          node.output()->dtype != DType::Float32 || node.uses_extra_outputs() ||
          node.input(AttentionSlot::kBias) ||
          role_of_value(node.input(AttentionSlot::kPastKey)) != Role::Past ||
          role_of_value(node.input(AttentionSlot::kPastValue)) != Role::Past ||
          (positions && role_of_value(positions) != Role::Positions))
        return {};
      std::vector<Value*> inputs = node.inputs();
      inputs.resize(AttentionSlot::kCount);
      for (const size_t slot : {AttentionSlot::kPastValue, AttentionSlot::kLengths,
                                AttentionSlot::kTotalLength, AttentionSlot::kPositions})
        inputs[slot] = nullptr;
      return attend(inputs, node.attributes, node.input(AttentionSlot::kPastKey)->dim(3).value(), b);
    });
  }

  Rule joined_rule() {
    return Rule("page-joined-attention", "")
        .on({"MatMul"})
        .replace([this](Node& node, Builder& b) -> Replacement {
          const auto found = cpu::JoinedAttention::ending_at(node);
          if (!found || role_of_value(found->key_concat->input(0)) != Role::Past ||
              role_of_value(found->value_concat->input(0)) != Role::Past)
            return {};
          const auto by_token = [&](Value* x, int64_t heads) {
            return b.reshape(b.transpose(b.reshape(x, {1, heads, -1, found->width}), {0, 2, 1, 3}),
                             {1, -1, heads * found->width});
          };
          Value* result = attend(
              {by_token(found->query, found->heads), by_token(found->key, found->shared_heads),
               by_token(found->value, found->shared_heads), nullptr},
              {{"num_heads", found->heads}, {"kv_num_heads", found->shared_heads}, {"scale", found->scale}},
              found->width, b);
          result = b.transpose(b.reshape(result, {1, -1, found->heads, found->width}), {0, 2, 1, 3});
          return node.output()->rank() == 4 ? result : b.reshape(result, {found->heads, -1, found->width});
        });
  }

  int64_t page_bytes() const { return page_bytes_; }

 private:
  Value* attend(std::vector<Value*> inputs, Attributes attributes, int64_t width, Builder& b) {
    const cpu::PageLayout layout{attributes.integer("kv_num_heads", 0), width};
    page_bytes_ += layout.floats() * static_cast<int64_t>(sizeof(float));
    attributes.set("pages", store_);
    attributes.set("layer", layers_++);
    attributes.set("head_width", width);
    inputs[AttentionSlot::kPageTable] = table_;
    return b.op(kCachedAttention, inputs, std::move(attributes));
  }

  Value* table_;
  Tensor store_ = cpu::PageStore::create();
  int64_t layers_ = 0;
  int64_t page_bytes_ = 0;
};

/// Takes the wanted tokens out as early as can be, which is after the last attention.
class Narrowing {
 public:
  Narrowing(Graph& graph, int opset)
      : graph_(graph),
        opset_(opset),
        wanted_(graph.add_input({kWantedPort, {DType::Int64, Shape{Dim::named(kWantedPort)}}})) {
    for (const Node* node : graph.nodes()) {
      if (node->is(kCachedAttention)) {
        tail_ = {node};
      } else if (std::ranges::any_of(node->operands(),
                                     [&](const Value* value) { return tail_.contains(value->producer()); })) {
        tail_.insert(node);
      }
    }
  }

  static bool has_tokens(const Value* value) {
    return value->rank() == 3 && value->dim(0) == 1 && !value->dim(1).is_constant();
  }

  Value* narrowed(Value* value, int depth = 0) {
    constexpr int kMostDepth = 64;
    if (const auto found = narrowed_.find(value); found != narrowed_.end()) return found->second;
    const Node* producer = value->producer();
    if (depth == kMostDepth || !tail_.contains(producer) || !works_by_token(*producer)) {
      Node& gather =
          graph_.add_node({.type = "Gather", .version = opset_, .attributes = {{"axis", int64_t{1}}}},
                          std::array{value, wanted_});
      gather.output()->name = value->name;
      update_facts(gather);
      return narrowed_[value] = gather.output();
    }
    std::vector<Value*> inputs = producer->inputs();
    for (Value*& input : inputs) {
      if (input && has_tokens(input)) input = narrowed(input, depth + 1);
    }
    Node& copy = graph_.add_node(*producer, inputs, producer->output_count());
    copy.name = producer->name;
    copy.origins = producer->origins;
    for (size_t index = 0; index < copy.output_count(); ++index) {
      copy.output(index)->name = producer->output(index)->name;
      narrowed_[producer->output(index)] = copy.output(index);
    }
    update_facts(copy);
    return narrowed_[value];
  }

 private:
  static bool works_by_token(const Node& node) {
    const auto is_weight = [](const Value* value) { return value->sizes().has_value() && value->rank() < 3; };
    if (node.opaque || !has_tokens(node.output()) ||
        !std::ranges::all_of(node.operands(),
                             [&](const Value* value) { return has_tokens(value) || is_weight(value); }))
      return false;
    const int64_t axis = node.attributes.integer("axis", -1);
    if (node.type.ends_with("LayerNormalization") || node.is("RMSNormalization"))
      return axis == -1 || axis == 2;
    if (node.is("MatMul")) return is_weight(node.input(1));
    return has_trait(node, Trait::Elementwise) || cpu::is_block_product(node) ||
           cpu::is_microsoft(node, "FastGelu") || cpu::is_microsoft(node, "BiasGelu");
  }

  Graph& graph_;
  int opset_;
  Value* wanted_;
  /// The last attention, and all that follows from it.
  std::unordered_set<const Node*> tail_;
  std::unordered_map<const Value*, Value*> narrowed_;
};

/// The same graph without the inputs that nothing reads.
std::unique_ptr<Graph> without_unread_inputs(const Graph& graph) {
  auto fresh = std::make_unique<Graph>();
  Copier copier(*fresh);
  for (size_t index = 0; const Value* input : graph.inputs()) {
    const Port& port = graph.input_ports()[index++];
    if (input->is_used()) copier.bind(input, fresh->add_input(port));
  }
  for (const Node* node : graph.nodes()) copier.copy(*node);
  fresh->add_output(graph.output_ports().front(), copier[graph.outputs().front()]);
  fresh->sort();
  return fresh;
}

}  // namespace

std::optional<PagedModel> page_caches(const Module& decoder, const ModelFolder& folder) {
  const auto is_past = [](const Port& port) { return role_of(port.name) == Role::Past; };
  if (!folder.encoder.empty() || std::ranges::none_of(decoder.graph->input_ports(), is_past))
    return std::nullopt;
  PagedModel paged{clone(decoder)};
  Module& module = paged.module;
  Graph& graph = *module.graph;
  const Port port = graph.output_ports().front();
  Value* logits = graph.outputs().front();
  graph.clear_outputs();
  graph.add_output(port, logits);

  Pager pager(graph);
  const RewriteOptions options{.opset = module.opset()};
  apply_rules(module, {pager.grouped_rule()}, options);
  if (pager.page_bytes() == 0 && masks_only_the_future(folder)) {
    simplify_for_running(module);
    apply_rules(module, {pager.joined_rule()}, options);
  }
  simplify_for_running(module);
  paged.page_bytes = pager.page_bytes();
  logits = graph.outputs().front();
  if (paged.page_bytes == 0 || logits->dtype != DType::Float32 || !Narrowing::has_tokens(logits))
    return std::nullopt;
  graph.set_output(0, Narrowing(graph, module.opset()).narrowed(logits));
  graph.sort();
  // With no rules, this only drops the dead nodes.
  apply_rules(module, {}, options);

  module.graph = without_unread_inputs(graph);
  const auto can_be_fed = [](const Port& input) {
    const Role role = role_of(input.name);
    return role == Role::Unknown ||
           ((role == Role::Ids || role == Role::Positions) && !input.declared.dim(-1).is_constant());
  };
  const std::vector<Node*> nodes = module.graph->nodes();
  if (!std::ranges::all_of(module.graph->input_ports(), can_be_fed) ||
      !std::ranges::all_of(nodes, [](const Node* node) { return cpu_backend().supports(*node); }))
    return std::nullopt;
  paged.mixes_tokens =
      std::ranges::any_of(nodes, [](const Node* node) { return node->type.starts_with("DynamicQuantize"); });
  return paged;
}

}  // namespace skewline::generation
