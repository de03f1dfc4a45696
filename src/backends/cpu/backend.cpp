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

class CpuProgram final : public Program {
 public:
  CpuProgram(Module part, Device& device)
      : part_(std::move(part)), device_(device), sequence_(*part_.graph, device.loading_pool()) {}

  std::vector<Datum> run(std::span<const Datum> inputs) override {
    return specialize(inputs).run(inputs, &spares_);
  }

 private:
  using Cache = std::list<std::pair<std::string, Specialization>>;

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
  BufferPool spares_;
  Cache recent_;
  std::unordered_map<std::string_view, Cache::iterator> index_;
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

  std::unique_ptr<Program> compile(Module part, Device& device) const override {
    return std::make_unique<CpuProgram>(std::move(part), device);
  }
};

}  // namespace
}  // namespace cpu

const Backend& cpu_backend() {
  static const cpu::CpuBackend kBackend;
  return kBackend;
}

}  // namespace skewline
