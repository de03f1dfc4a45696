#include "backends/backend.h"

#include <list>

#include "backends/cpu/lower/fusion.h"
#include "backends/cpu/lower/lowering.h"
#include "backends/cpu/program/specialization.h"
#include "ops/schema.h"
#include "rewrite/driver.h"
#include "rewrite/rules.h"

namespace skewline {
namespace cpu {
namespace {

constexpr size_t kMaxSpecializations = 512;
constexpr size_t kMaxSpecializationBytes = size_t{64} << 20;

class CpuProgram final : public Program, private MemoryBudget::Cache {
 public:
  CpuProgram(Module part, Device& device, const WeightStore& store)
      : part_(std::move(part)), device_(device), sequence_(*part_.graph, store, device.loading_pool()) {
    if (device_.budget()) device_.budget()->add_cache(*this);
  }

  ~CpuProgram() override {
    if (device_.budget()) device_.budget()->remove_cache(*this);
  }

  std::vector<Datum> run(std::span<const Datum> inputs) override {
    if (!device_.budget()) return specialize(inputs).run(inputs, &buffers_);
    const auto attempt = [&] {
      const std::scoped_lock lock(device_.memory_mutex());
      return specialize(inputs).run(inputs, &buffers_);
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
  using Recent = std::list<std::pair<std::string, Specialization>>;

  void evict() override {
    const std::scoped_lock lock(device_.memory_mutex());
    index_.clear();
    recent_.clear();
    cached_bytes_ = 0;
    buffers_ = {};
    device_.release_memory();
  }

  std::string key_of(std::span<const Datum> inputs) const {
    std::string key(1, device_.profile ? 'p' : '-');
    const auto append = [&](std::span<const std::byte> bytes) {
      key.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    };
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      const Tensor& input = inputs[slot].tensor();
      key += static_cast<char>(input.shape().size());
      append(std::as_bytes(std::span(input.shape())));
      if (sequence_.is_deciding[slot]) append(input.bytes());
    }
    return key;
  }

  Specialization& specialize(std::span<const Datum> inputs) {
    std::string key = key_of(inputs);
    if (const auto found = index_.find(key); found != index_.end()) {
      recent_.splice(recent_.begin(), recent_, found->second);
      return recent_.front().second;
    }
    recent_.emplace_front(std::piecewise_construct, std::forward_as_tuple(std::move(key)),
                          std::forward_as_tuple(sequence_, inputs, device_));
    index_[recent_.front().first] = recent_.begin();
    cached_bytes_ += recent_.front().second.footprint();
    while (recent_.size() > kMaxSpecializations ||
           (recent_.size() > 1 && cached_bytes_ > kMaxSpecializationBytes)) {
      cached_bytes_ -= recent_.back().second.footprint();
      index_.erase(recent_.back().first);
      recent_.pop_back();
    }
    return recent_.front().second;
  }

  Module part_;
  Device& device_;
  KernelSequence sequence_;
  BufferPool buffers_;
  Recent recent_;
  std::unordered_map<std::string_view, Recent::iterator> index_;
  size_t cached_bytes_ = 0;
};

class CpuBackend final : public Backend {
 public:
  std::string_view name() const override { return "cpu"; }
  bool supports(const Node& node) const override { return is_runnable(node) || can_lower(node); }
  bool plans_on(const Node& node, size_t slot) const override { return is_shape_operand(node, slot); }

  void lower(Module& module, int id, const Evaluator& evaluator) const override {
    constexpr size_t kSmallConstant = size_t{1} << 20;
    const RewriteOptions options{
        .evaluator = &evaluator, .max_growth = kSmallConstant, .opset = newest_opset(), .only_backend = id};
    // Patterns are recognized before layout changes can come between their nodes.
    apply_rules(module, concatenate({activation_rules(), swish_rules(), normalization_rules()}), options);
    apply_rules(module,
                concatenate({layout_rules(), idle_rules(), folding_rules(), duplicate_rules(),
                             eager_transpose_rules()}),
                options);
    apply_rules(module, gemm_rules(), options);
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
    return std::make_unique<CpuProgram>(std::move(part), device, store);
  }
};

}  // namespace
}  // namespace cpu

const Backend& cpu_backend() {
  static const cpu::CpuBackend kBackend;
  return kBackend;
}

}  // namespace skewline
