#include "autodiff/weight_choice.h"

#include <cmath>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "autodiff/globs.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "formats/onnx/onnx_notes.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ir/tensor_storage.h"
#include "ops/op_info.h"

namespace skewline::train {
namespace {

bool is_one_of(const Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::any_of(types, [&](std::string_view type) { return node.is(type); });
}

/// A tensor that the main graph holds.
struct Candidate {
  const Value* value;
  Tensor tensor;
  bool is_initializer;
};

std::vector<Candidate> tensors_of(const Graph& graph) {
  std::vector<Candidate> found;
  for (size_t index = 0; const Value* input : graph.inputs()) {
    if (const Tensor& fallback = graph.input_ports()[index++].fallback)
      found.push_back({input, fallback, true});
  }
  for (const Value* constant : graph.constants())
    found.push_back({constant, constant->tensor, constant->is_initializer});
  return found;
}

std::vector<Candidate> candidates_of(const Graph& graph) {
  std::vector<Candidate> found = tensors_of(graph);
  std::erase_if(found, [](const Candidate& candidate) { return !is_float(candidate.tensor.dtype()); });
  return found;
}

/// The uses that compute with a value's elements, past the calls and the nodes that only hand them on.
std::vector<Use> final_uses(const Value& value, const FunctionIndex& functions) {
  std::vector<Use> uses;
  std::vector<const Value*> open{&value};
  std::unordered_set<const Value*> seen;
  while (!open.empty()) {
    const Value& next = *open.back();
    open.pop_back();
    for (const Use& use : next.uses()) {
      const Node& reader = *use.node;
      const Function* callee = functions.callee(reader);
      const bool hands_on =
          use.slot == 0 && (has_trait(reader, Trait::View) || is_one_of(reader, {"Slice", "Expand"}));
      const Value* passed = callee     ? callee->body->inputs().at(use.slot)
                            : hands_on ? reader.output()
                                       : nullptr;
      if (!passed)
        uses.push_back(use);
      else if (seen.insert(passed).second)
        open.push_back(passed);
    }
  }
  return uses;
}

/// Whether a sum is about to be divided by, or to have its root or logarithm taken.
bool must_stay_positive(const Value& sum) {
  return std::ranges::any_of(sum.uses(), [](const Use& use) {
    return is_one_of(*use.node, {"Sqrt", "Log", "Reciprocal"}) || (use.node->is("Div") && use.slot == 1);
  });
}

/// Whether a use is of a kind that nobody means to train.
bool is_setting(const Use& use, const Tensor& tensor) {
  const Node& reader = *use.node;
  if (reader.type == "BatchNormalization") return use.slot > 2;
  if (reader.type == "MatMulNBits") return use.slot == 2 || use.slot == 3;
  if (reader.type == "GroupQueryAttention") return use.slot == 7 || use.slot == 8;
  if (reader.type == "RotaryEmbedding" || reader.type == "GatherBlockQuantized") return use.slot > 0;
  if (is_one_of(reader, {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss", "Resize", "Upsample",
                         "Dropout", "OneHot", "QuantizeLinear", "DequantizeLinear"}))
    return use.slot > 0;
  if (tensor.size() != 1) return false;
  if (reader.is("Add")) return must_stay_positive(*reader.output());
  return is_one_of(reader, {"Mul", "Div", "Pow", "Where", "Clip", "Min", "Max", "Pad"});
}

/// Whether programs write this number to rule a score out.
bool rules_out(float number) {
  constexpr float kBeyondAnyWeight = 1e9F;
  constexpr std::array kCustomary{-1e4F, -65504.0F, -1e5F, -1e6F, -1e7F, -1e8F};
  return std::abs(number) >= kBeyondAnyWeight ||
         (number <= kCustomary[0] && std::ranges::count(kCustomary, number) > 0);
}

/// A mask holds a number that rules scores out, or only zeros and one other number: a large one that is
/// added, or a 1 that is multiplied or tested.
bool is_mask(const Tensor& tensor, const std::vector<Use>& uses) {
  constexpr float kLeastPenalty = 50;
  // A typed view of float32 would copy a weight that is not aligned.
  const bool is_single = tensor.dtype() == DType::Float32;
  const std::vector<double> widened = is_single ? std::vector<double>() : numbers_of(tensor).value();
  const std::byte* bytes = tensor.bytes().data();
  bool has_zero = false;
  bool is_two_valued = true;
  float other = 0;
  for (int64_t index = 0, count = tensor.size(); index < count; ++index) {
    float element = is_single ? 0 : static_cast<float>(widened[index]);
    if (is_single) std::memcpy(&element, bytes + index * sizeof(float), sizeof(float));
    if (rules_out(element)) return true;
    has_zero |= element == 0;
    if (other == 0) other = element;
    is_two_valued &= element == 0 || element == other;
  }
  if (!has_zero || !is_two_valued) return false;
  const auto selects = [](const Use& use) {
    return is_one_of(*use.node, {"Mul", "Equal", "Greater", "Cast"});
  };
  return std::abs(other) >= kLeastPenalty || (other == 1 && std::ranges::any_of(uses, selects));
}

/// Whether it could have been learnt, wherever the file holds it.
bool looks_learnt(const Candidate& candidate, const FunctionIndex& functions) {
  if (candidate.tensor.shape().empty()) return false;
  const std::vector<Use> uses = final_uses(*candidate.value, functions);
  return std::ranges::none_of(uses, [&](const Use& use) { return is_setting(use, candidate.tensor); }) &&
         !is_mask(candidate.tensor, uses);
}

void refuse_lost_weights(const Graph& graph, const std::vector<std::string>& globs) {
  for (const std::string& name : lost_weights(graph)) {
    const auto includes = [&](const std::string& glob) { return glob != name && matches(glob, name); };
    if (globs.empty() || std::ranges::any_of(globs, includes)) {
      fail<ModelError>(
          "this model would not train as its original does, since optimize has merged or dropped the weight "
          "'{}'; "
          "train the original, or choose other weights with --wrt",
          name);
    }
  }
}

bool is_uniform(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  const size_t width = element_size(tensor.dtype());
  return bytes.size() <= width || std::memcmp(bytes.data(), bytes.data() + width, bytes.size() - width) == 0;
}

/// Whether folding would mix its elements with those of a tensor that is no weight.
bool meets_a_constant(const Value& weight, const FunctionIndex& functions) {
  const auto is_fixed = [&](const Value* other) {
    return other && other != &weight && other->is_constant() && is_float(other->dtype) &&
           other->tensor.size() > 1 &&
           !(other->is_initializer && looks_learnt({other, other->tensor, true}, functions));
  };
  return std::ranges::any_of(weight.uses(), [&](const Use& use) {
    const Node& reader = *use.node;
    if (reader.is("Where")) return reader.input(0)->is_constant();
    return reader.inputs().size() == 2 && is_one_of(reader, {"Mul", "Concat"}) &&
           std::ranges::any_of(reader.inputs(), is_fixed);
  });
}

}  // namespace

std::vector<std::string> choose_weights(const Module& module, const std::vector<std::string>& globs) {
  refuse_lost_weights(*module.graph, globs);
  const FunctionIndex functions(module);
  const std::vector<Candidate> candidates = candidates_of(*module.graph);
  // Some exporters write every weight as a Constant node.
  const bool has_initializers = std::ranges::any_of(candidates, &Candidate::is_initializer);
  Globs wanted(globs);
  std::vector<std::string> chosen;
  for (const Candidate& candidate : candidates) {
    const std::string& name = candidate.value->name;
    const bool may_count = candidate.is_initializer || (!has_initializers && !globs.empty());
    const bool is_usual = may_count && looks_learnt(candidate, functions);
    std::vector<std::string> names = names_of_readers(*candidate.value);
    names.push_back(name);
    const bool is_named = wanted.name(name);
    if ((is_usual && (globs.empty() || wanted.match(names))) || is_named) chosen.push_back(name);
  }
  wanted.require_all_matched("weight");
  if (chosen.empty()) {
    fail<ModelError>("the model has no floating-point weights among its initializers{}",
                     candidates.empty() ? "" : "; choose among its other constants with --wrt");
  }
  return chosen;
}

std::vector<const Value*> stored_weights(const Module& module) {
  const FunctionIndex functions(module);
  std::vector<const Value*> weights;
  for (const auto& [value, tensor, is_initializer] : tensors_of(*module.graph)) {
    const bool are_codes =
        tensor.dtype() != DType::Bool && bit_width(tensor.dtype()) <= 8 && tensor.shape().size() > 1;
    if (!is_initializer || tensor.shape().empty() || !(is_float(tensor.dtype()) || are_codes)) continue;
    if (std::ranges::none_of(final_uses(*value, functions),
                             [&](const Use& use) { return is_setting(use, tensor); }))
      weights.push_back(value);
  }
  return weights;
}

FragileWeights::FragileWeights(const Module& original) {
  const FunctionIndex functions(original);
  std::vector<std::vector<Candidate>> alike;
  std::unordered_map<size_t, size_t> by_fingerprint;
  PageTrail trail;
  for (const Candidate& candidate : candidates_of(*original.graph)) {
    if (!candidate.value->is_initializer || !candidate.value->is_used()) continue;
    const auto [entry, is_new] = by_fingerprint.try_emplace(fingerprint(candidate.tensor), alike.size());
    (is_new ? alike.emplace_back() : alike[entry->second]).push_back(candidate);
    trail.pass(TensorStorage::file(candidate.tensor), candidate.tensor.byte_size());
  }
  for (const std::vector<Candidate>& group : alike) {
    const Candidate& first = group.front();
    std::vector<std::string> names;
    const bool is_fragile =
        group.size() > 1 || is_uniform(first.tensor) || meets_a_constant(*first.value, functions);
    for (const Candidate& member : group) {
      if (is_fragile && looks_learnt(member, functions)) names.push_back(member.value->name);
      trail.pass(TensorStorage::file(member.tensor), member.tensor.byte_size());
    }
    if (!names.empty()) groups_.push_back(std::move(names));
  }
}

void FragileWeights::note_losses(Module& simplified) const {
  std::unordered_set<std::string> kept;
  for (const Value* constant : simplified.graph->constants()) kept.insert(constant->name);
  std::vector<std::string> lost;
  for (const std::vector<std::string>& group : groups_) {
    if (!std::ranges::all_of(group, [&](const std::string& name) { return kept.contains(name); }))
      lost.insert(lost.end(), group.begin(), group.end());
  }
  note_lost_weights(*simplified.graph, lost);
}

}  // namespace skewline::train
