#include "backends/backend.h"

#include "backends/cpu/blocked/block_rules.h"
#include "backends/cpu/decoding/cache_rules.h"
#include "backends/cpu/dynamic/dynamic_kernel.h"
#include "backends/cpu/lower/concats.h"
#include "backends/cpu/lower/fusion.h"
#include "backends/cpu/lower/group_norm.h"
#include "backends/cpu/lower/lowering.h"
#include "backends/cpu/lower/one_hot.h"
#include "backends/cpu/program/loop.h"
#include "backends/cpu/program/subprogram.h"
#include "backends/cpu/quantized/quantized_rules.h"
#include "formats/compiled/container.h"
#include "ir/dtype.h"
#include "ops/schema.h"
#include "rewrite/driver.h"
#include "rewrite/rules.h"

namespace skewline {
namespace cpu {
namespace {

/// Each short list that is read from a file could keep a huge page of it mapped. A compiled file has them all
/// together. Returns a tensor of each file that was read.
std::vector<Tensor> copy_short_lists(Graph& main) {
  constexpr size_t kMostBytes = 8 << 10;
  std::vector<Tensor> holders;
  main.for_each_graph([&](const Graph& graph) {
    for (Value* constant : graph.constants()) {
      Tensor& tensor = constant->tensor;
      const MappedFile* file = TensorStorage::file(tensor);
      const auto long_axes = std::ranges::count_if(tensor.shape(), [](int64_t size) { return size > 1; });
      if (!file || tensor.byte_size() > kMostBytes || long_axes > 1 || compiled::has_magic(file->bytes()))
        continue;
      if (std::ranges::count(holders, file, TensorStorage::file) == 0) holders.push_back(tensor);
      tensor = tensor.clone();
    }
  });
  return holders;
}

class CpuProgram final : public Program, private MemoryBudget::Cache {
 public:
  CpuProgram(Module part, Device& device, const WeightStore& store)
      : part_(std::move(part)),
        device_(device),
        main_(*part_.graph, store, device.loading_pool()),
        cache_(device) {
    if (device_.budget()) device_.budget()->add_cache(*this);
  }

  ~CpuProgram() override {
    if (device_.budget()) device_.budget()->remove_cache(*this);
  }

  std::vector<Datum> run(std::span<const Datum> inputs) override {
    if (!device_.budget()) return compute(inputs);
    const auto attempt = [&] {
      const std::scoped_lock lock(device_.memory_mutex());
      return compute(inputs);
    };
    try {
      return attempt();
    } catch (const OverBudget&) {
      // What earlier requests left must not refuse this one. An input that was written over allows no second
      // try.
      device_.budget()->evict_caches();
      if (std::ranges::any_of(part_.graph->input_ports(), &Port::is_reusable)) throw;
    }
    return attempt();
  }

 private:
  std::vector<Datum> compute(std::span<const Datum> inputs) {
    std::vector<Tensor> tensors;
    tensors.reserve(inputs.size());
    for (const Datum& input : inputs) tensors.push_back(input.tensor());
    tensors = main_.run(std::move(tensors), cache_);
    return {std::make_move_iterator(tensors.begin()), std::make_move_iterator(tensors.end())};
  }

  void evict() override {
    const std::scoped_lock lock(device_.memory_mutex());
    cache_.clear();
    device_.release_memory();
  }

  Module part_;
  Device& device_;
  Subprogram main_;
  SpecializationCache cache_;
};

/// Kernels trust the types that they were loaded with, whichever branch is taken.
bool has_like_branches(const Node& node) {
  const std::vector<Value*> results = values_read(node);
  for (size_t index = 0; index < results.size(); ++index) {
    const DType dtype = results[index]->dtype;
    if (!is_byte_sized(dtype) || dtype != node.output(index % node.output_count())->dtype) return false;
  }
  return node.input(0)->dtype == DType::Bool;
}

/// The nodes in a branch or a body run where the node that holds them does.
void place_bodies(const Graph& graph, int backend) {
  for (const Node* node : graph.nodes()) {
    if (node->placement.backend != backend || (!node->is("If") && !is_loop(*node))) continue;
    for (const Subgraph& inner : node->subgraphs()) {
      for (Node* member : inner.graph->nodes()) member->placement = node->placement;
      place_bodies(*inner.graph, backend);
    }
  }
}

/// Whether any value may be of half precision, or quantized.
bool has_rare_types(const Graph& graph) {
  const auto is_rare = [](const Value* value) {
    return value->dtype != DType::Float32 && value->dtype != DType::Int64 && value->dtype != DType::Bool;
  };
  bool found = false;
  graph.for_each_node([&](const Node& node) {
    found = found || std::ranges::any_of(node.operands(), is_rare) ||
            std::ranges::any_of(node.outputs(), is_rare);
  });
  return found;
}

class CpuBackend final : public Backend {
 public:
  std::string_view name() const override { return "cpu"; }
  bool supports(const Node& node) const override {
    if (node.is("If") || is_loop(node)) return supports_control_flow(node);
    return is_runnable(node) || can_lower(node);
  }

  void lower(Module& module, int id, const Evaluator& evaluator) const override {
    constexpr size_t kSmallConstant = size_t{1} << 20;
    const RewriteOptions options{
        .evaluator = &evaluator, .max_growth = kSmallConstant, .opset = newest_opset(), .only_backend = id};
    place_bodies(*module.graph, id);
    // Even rules that find nothing cost a small model a hundredth of its start.
    if (has_rare_types(*module.graph)) {
      apply_rules(module, widening_rules(), options);
      apply_rules(module, concatenate({block_rules(), quantized_group_rules()}), options);
    }
    // Patterns are recognized before layout changes can come between their nodes.
    apply_rules(module,
                concatenate({activation_rules(), swish_rules(), normalization_rules(), group_norm_rules(),
                             one_hot_rules(), cache_rules()}),
                options);
    apply_rules(module,
                concatenate({quantized_layout_rules(), layout_rules(), idle_rules(), folding_rules(),
                             duplicate_rules(), eager_transpose_rules()}),
                options);
    apply_rules(module, concatenate({gemm_rules(), concat_rules(), quantized_folding_rules()}), options);
    for (const RuleSet& round : fusion_rounds()) apply_rules(module, round, options);
  }

  size_t loaded_bytes(const Node& node, std::span<Value* const> constants) const override {
    ThreadPool idle(1);
    KernelWeights weights(nullptr, idle);
    // Loading changes no node.
    if (const KernelInfo* info = constants.empty() ? nullptr : find_kernel(node))
      info->load(const_cast<Node&>(node), weights);
    size_t bytes = weights.packed_bytes();
    for (const Value* constant : constants)
      bytes += weights.packs(constant->tensor) ? 0 : constant->tensor.byte_size();
    return bytes;
  }

  std::unique_ptr<Program> compile(Module part, Device& device, const WeightStore& store) const override {
    const std::vector<Tensor> holders = copy_short_lists(*part.graph);
    auto program = std::make_unique<CpuProgram>(std::move(part), device, store);
    for (const Tensor& holder : holders) {
      const MappedFile& file = *TensorStorage::file(holder);
      file.release(file.bytes());
    }
    return program;
  }

 private:
  bool supports_control_flow(const Node& node) const {
    if (is_loop(node) ? !Loop::accepts(node) : !has_like_branches(node)) return false;
    return std::ranges::all_of(node.subgraphs(), [&](const Subgraph& inner) {
      return std::ranges::all_of(inner.graph->nodes(), [&](const Node* member) { return supports(*member); });
    });
  }
};

}  // namespace
}  // namespace cpu

const Backend& cpu_backend() {
  static const cpu::CpuBackend kBackend;
  return kBackend;
}

}  // namespace skewline
