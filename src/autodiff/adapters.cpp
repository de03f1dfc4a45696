#include "autodiff/adapters.h"

#include <cmath>
#include <cstring>
#include <set>

#include "autodiff/globs.h"
#include "autodiff/terms.h"
#include "base/fail.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"
#include "ops/operator_table.h"
#include "ops/random.h"

namespace skewline::train {
namespace {

constexpr std::string_view kDownSuffix = ".lora_A";
constexpr std::string_view kUpSuffix = ".lora_B";
/// Keeps the first values of adapters apart from the masks of dropout and the order of examples.
constexpr uint64_t kAdapterStream = UINT64_MAX - 2;

/// One stored matrix, and the products that read it the same way round.
struct Adapter {
  Value* weight;
  /// Whether it is stored as [columns, depth].
  bool is_transposed;
  int64_t depth;
  int64_t columns;
  Tensor elements{};
  std::vector<Node*> products{};
  std::string down_name{};
  std::string up_name{};

  bool is_sole_reader(const Value& value) const {
    return std::ranges::all_of(value.uses(), [&](const Use& use) {
      return use.slot == 0 ? passes_on_weight(*use.node) && is_sole_reader(*use.node->output())
                           : use.slot == 1 && std::ranges::count(products, use.node) > 0;
    });
  }

  /// On its way to a product, a cast to integers or to a small float would round the change away.
  bool can_be_merged() const {
    constexpr int kLeastBits = 16;
    if (elements.dtype() != DType::Float32 || !is_sole_reader(*weight)) return false;
    for (const Node* product : products) {
      for (const Value* value = product->input(1); value != weight; value = value->producer()->input(0)) {
        if (!is_float(value->dtype) || bit_width(value->dtype) < kLeastBits) return false;
      }
    }
    return true;
  }
};

std::optional<Adapter> adapter_for(const Node& node) {
  if (!node.opaque && node.domain == kMicrosoftDomain && node.type == "MatMulNBits")
    return Adapter{node.input(1), true, node.attributes.integer("K", 0), node.attributes.integer("N", 0)};
  if (!node.is("MatMul") && !node.is("Gemm")) return std::nullopt;
  Value* weight = node.input(1);
  const std::optional<Sizes> sizes = weight->sizes();
  if (!sizes || sizes->size() != 2 || !is_float(weight->dtype)) return std::nullopt;
  const bool is_turned = node.attributes.integer("transB", 0) != 0;
  Adapter adapter{weight, is_turned, (*sizes)[is_turned ? 1 : 0], (*sizes)[is_turned ? 0 : 1]};
  while (const Node* source = adapter.weight->producer()) {
    if (!passes_on_weight(*source)) return std::nullopt;
    adapter.is_transposed ^= source->is("Transpose") && source->attributes.integers("perm") != Ints{0, 1};
    adapter.weight = source->input(0);
  }
  return adapter;
}

std::vector<Adapter> find_adapters(const Graph& graph, const AdapterChoice& choice) {
  std::map<const Value*, Tensor> stored;
  std::set<std::string> taken;
  for (const Value* constant : graph.constants()) stored[constant] = constant->tensor;
  for (size_t index = 0; const Value* input : graph.inputs()) {
    if (const Tensor& fallback = graph.input_ports()[index++].fallback) stored[input] = fallback;
  }
  for (const auto& [value, tensor] : stored) taken.insert(value->name);

  Globs globs(choice.globs);
  std::vector<Adapter> adapters;
  graph.for_each_node([&](Node& node) {
    const std::optional<Adapter> found = adapter_for(node);
    if (!found || !stored.contains(found->weight) || found->depth == 0 || found->columns == 0) return;
    std::vector<std::string> names = names_of(node);
    const std::string& name = names.emplace_back(found->weight->name);
    if (name.ends_with(kDownSuffix) || name.ends_with(kUpSuffix) ||
        !(choice.globs.empty() || globs.match(names)))
      return;
    const auto same = std::ranges::find_if(adapters, [&](const Adapter& other) {
      return other.weight == found->weight && other.is_transposed == found->is_transposed;
    });
    (same == adapters.end() ? adapters.emplace_back(*found) : *same).products.push_back(&node);
  });
  globs.require_all_matched("product with a weight");
  // That leaves out a last layer that is tied to the embedding.
  if (choice.globs.empty())
    std::erase_if(adapters, [](const Adapter& adapter) { return !adapter.is_sole_reader(*adapter.weight); });
  if (adapters.empty())
    fail<ModelError>(
        "the model has no MatMul, Gemm or MatMulNBits with a weight of its own to give an adapter");

  for (Adapter& adapter : adapters) {
    adapter.elements = stored.at(adapter.weight);
    for (std::string stem = adapter.weight->name; adapter.up_name.empty(); stem += "_") {
      adapter.down_name = text("{}{}", stem, kDownSuffix);
      if (taken.insert(adapter.down_name).second) adapter.up_name = text("{}{}", stem, kUpSuffix);
    }
  }
  return adapters;
}

/// Only with operators that mean the same in every opset.
void attach(Module& module, const Adapter& adapter, double scale, const Tensor& down, const Tensor& up) {
  const std::array factors{module.graph->add_constant(down, adapter.down_name),
                           module.graph->add_constant(up, adapter.up_name)};
  for (Value* factor : factors) factor->is_initializer = true;
  for (Node* product : adapter.products) {
    const RewriteOptions options{.opset = module.opset()};
    SweepMemory memory;
    Builder builder(*product, options, memory);
    const Term frozen{&builder, product->output()};
    const std::vector<Use> uses = frozen->uses();
    Term x = cast(frozen.with(product->input(0)), DType::Float32);
    if (product->attributes.integer("transA", 0) != 0) x = transpose(x, {1, 0});
    const Term narrow =
        op("MatMul", {x, x.with(factors[0])}) * (scale * product->attributes.real("alpha", 1));
    const Term adapted = frozen + cast(op("MatMul", {narrow, x.with(factors[1])}), frozen->dtype);
    for (const Use& use : uses) use.node->set_input(use.slot, adapted.value);
    adapted->name = std::exchange(frozen->name, frozen->name + "_frozen");
    for (size_t index = 0; Node* part : builder.new_nodes())
      part->name = product->name.empty() ? "" : text("{}/lora_{}", product->name, index++);
  }
}

/// A recipe, so that one merged weight is in memory at a time.
Tensor merged(const Adapter& adapter, double scale, const Tensor& down, const Tensor& up) {
  return TensorStorage::deferred(DType::Float32, adapter.elements.shape(), [=] {
    Tensor sum = adapter.elements.clone();
    TensorStorage::release_pages(adapter.elements);
    float* elements = sum.mutable_data<float>().data();
    const int64_t rank = up.shape()[0];
    const int64_t columns = adapter.columns;
    const float* lefts = down.data<float>().data();
    const float* rights = up.data<float>().data();
    std::vector<float> changes(columns);
    for (int64_t row = 0; row < adapter.depth; ++row) {
      std::ranges::fill(changes, 0.0F);
      for (int64_t term = 0; term < rank; ++term) {
        const float left = lefts[row * rank + term] * static_cast<float>(scale);
        for (int64_t column = 0; column < columns; ++column)
          changes[column] += left * rights[term * columns + column];
      }
      for (int64_t column = 0; column < columns; ++column)
        elements[adapter.is_transposed ? column * adapter.depth + row : row * columns + column] +=
            changes[column];
    }
    return sum;
  });
}

void sort_all(Module& module) {
  module.graph->for_each_graph([](Graph& graph) { graph.sort(); });
}

}  // namespace

std::vector<std::string> add_adapters(Module& module, const AdapterChoice& choice, int64_t seed) {
  std::vector<std::string> names;
  for (const Adapter& adapter : find_adapters(*module.graph, choice)) {
    // As PyTorch starts a linear layer: evenly within the reciprocal root of its depth.
    const uint64_t key = random_bits(random_bits(seed, kAdapterStream), names.size());
    Tensor down(DType::Float32, {adapter.depth, choice.rank});
    for (uint64_t index = 0; float& element : down.mutable_data<float>())
      element = static_cast<float>((static_cast<double>(random_bits(key, index++)) * 0x1p-63 - 1) /
                                   std::sqrt(adapter.depth));
    Tensor up(DType::Float32, {choice.rank, adapter.columns});
    std::ranges::fill(up.mutable_data<float>(), 0.0F);
    attach(module, adapter, choice.scale, down, up);
    names.insert(names.end(), {adapter.down_name, adapter.up_name});
  }
  sort_all(module);
  return names;
}

void place_adapters(Module& module, const AdapterChoice& choice, std::map<std::string, Tensor>& trained) {
  for (const Adapter& adapter : find_adapters(*module.graph, choice)) {
    const auto down = trained.extract(adapter.down_name);
    const auto up = trained.extract(adapter.up_name);
    // The loss does not depend on it.
    if (!down || !up) continue;
    if (!adapter.can_be_merged()) {
      attach(module, adapter, choice.scale, down.mapped(), up.mapped());
      continue;
    }
    const Tensor sum = merged(adapter, choice.scale, down.mapped(), up.mapped());
    if (!adapter.weight->is_constant()) {
      trained[adapter.weight->name] = sum;
      continue;
    }
    // Constants from inlined functions may share a name, so that cannot say which is meant.
    Value* replacement = module.graph->add_constant(sum, adapter.weight->name);
    replacement->is_initializer = adapter.weight->is_initializer;
    adapter.weight->replace_uses_with(replacement);
  }
  sort_all(module);
}

}  // namespace skewline::train
