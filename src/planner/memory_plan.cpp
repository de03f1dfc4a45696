#include "planner/memory_plan.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "compiler/assign_backends.h"
#include "ir/tensor_storage.h"
#include "ops/shapes/size_table.h"

namespace skewline {
namespace {

constexpr double kMebibyte = 1 << 20;
/// Smaller pieces would cost more to plan than to load, and larger ones overlap no better.
constexpr double kPieceBytes = 16 * kMebibyte;
constexpr double kLargestGroup = 16;
/// Left to the program and its libraries, where the budget has that to spare.
constexpr double kHeadroom = 128 * kMebibyte;
/// The kernels of each thread have this much for their panels, which counts as part of the program.
constexpr double kScratchBytes = 2 * kMebibyte;
/// A smaller weight may as well count for each of its readers.
constexpr double kLeastSharedBytes = 64 << 10;

bool is_on_disk(const Tensor& tensor) {
  return TensorStorage::recipe_steps(tensor) > 0 || TensorStorage::file(tensor) != nullptr;
}

/// What a node's weights take.
struct Footprint {
  /// While it is loaded.
  double loaded = 0;
  /// Besides, while it is being loaded or run.
  double passing = 0;
  /// Loaded or not, since they are in no file.
  double held = 0;
  double tables = 0;
  /// Those of the loaded weights that other nodes read too, and that are not packed.
  std::vector<const Value*> shared{};
};

/// What the nodes of one program load. They hold a weight that they read as it is only once.
class ProgramLoad {
 public:
  double growth_by(const Footprint& node) const {
    double growth = node.loaded;
    for (const Value* weight : node.shared)
      growth -= held_.contains(weight) ? static_cast<double>(weight->tensor.byte_size()) : 0;
    return growth;
  }

  void add(const Footprint& node) {
    bytes_ += growth_by(node);
    held_.insert(node.shared.begin(), node.shared.end());
  }

  double bytes() const { return bytes_; }

 private:
  double bytes_ = 0;
  std::unordered_set<const Value*> held_;
};

/// A weight that the kernel packs counts among the packed ones, however often it is named.
bool is_read_as_it_is(const Node& node, Value* weight) {
  return cpu_backend().loaded_bytes(node, std::array{weight, weight}) >
         cpu_backend().loaded_bytes(node, std::array{weight});
}

Footprint footprint_of(const Node& node) {
  Footprint footprint;
  const std::vector<Value*> weights = weights_of(node);
  if (!falls_back(&node) && !reads_a_table(node))
    footprint.loaded = static_cast<double>(cpu_backend().loaded_bytes(node, weights));
  for (Value* weight : weights) {
    const auto bytes = static_cast<double>(weight->tensor.byte_size());
    if (!is_on_disk(weight->tensor)) footprint.held += bytes;
    if (falls_back(&node)) {
      // ONNX Runtime keeps them, and packs them too.
      footprint.held += 2 * bytes;
    } else if (reads_a_table(node)) {
      footprint.tables += bytes;
    } else {
      // The source's pages, and for a recipe also its result and an aligned copy.
      footprint.passing += bytes * (TensorStorage::recipe_steps(weight->tensor) > 0 ? 3 : 1);
      if (bytes >= kLeastSharedBytes && weight->uses().size() > 1 && is_read_as_it_is(node, weight))
        footprint.shared.push_back(weight);
    }
  }
  return footprint;
}

/// What one stage needs.
struct Needs {
  Needs(const Mapping& mapping, size_t stage, const CostModel& costs) {
    for (const Part& part : mapping.stages[stage]) {
      ProgramLoad load;
      for (const Node* node : part) {
        const Footprint& own = nodes[node] = footprint_of(*node);
        load.add(own);
        sum = {sum.loaded, std::max(sum.passing, own.passing), sum.held + own.held, sum.tables + own.tables};
        largest_load = std::max(largest_load, own.loaded);
      }
      sum.loaded += load.bytes();
    }
    activations = peak_activation_bytes(mapping.stages[stage], costs);
    // Each request in a group has one waiting behind it, and one ahead of it that is being delivered.
    const Graph& graph = mapping.graph();
    request = activations;
    for (const Value* input : graph.inputs()) request += 2 * costs.bytes(*input);
    for (const Value* output : graph.outputs()) request += costs.bytes(*output);
  }

  double resident_weights() const { return sum.loaded + sum.held + sum.tables; }
  double if_resident(size_t replicas) const {
    return resident_weights() + sum.passing + static_cast<double>(replicas) * (activations + request);
  }
  double if_streamed() const { return 2 * largest_load + sum.passing + sum.held + activations + request; }

  std::unordered_map<const Node*, Footprint> nodes;
  Footprint sum;
  double largest_load = 0;
  double activations = 0;
  /// For each that is under way.
  double request = 0;
};

struct Piece {
  Part nodes{};
  ProgramLoad load{};
};

/// A part of ONNX Runtime's has nothing to load, and so stays whole. A table's reader is alone.
std::vector<Piece> cut_into_pieces(const std::vector<Part>& parts, const Needs& needs, double limit) {
  std::vector<Piece> pieces;
  for (const Part& part : parts) {
    for (Node* node : part) {
      const Footprint& own = needs.nodes.at(node);
      if (node == part.front() || reads_a_table(*node) || reads_a_table(*pieces.back().nodes.back()) ||
          (pieces.back().load.bytes() > 0 &&
           pieces.back().load.bytes() + pieces.back().load.growth_by(own) > limit))
        pieces.emplace_back();
      pieces.back().nodes.push_back(node);
      pieces.back().load.add(own);
    }
  }
  return pieces;
}

/// What is to spare goes to more requests for each load, then to larger pieces, then to pieces that stay.
/// Returns the most that the weights of the stage then take.
double stream_stage(std::vector<Part>& parts, const Needs& needs, double spare, Streaming& streaming) {
  spare -= static_cast<double>(streaming.group - 1) * needs.request;
  const double limit = std::clamp(kPieceBytes, needs.largest_load, needs.largest_load + spare / 4);
  spare -= 2 * (limit - needs.largest_load) + kHeadroom;
  const std::vector<Piece> pieces = cut_into_pieces(parts, needs, limit);
  double all = 0;
  for (const Piece& piece : pieces) all += piece.load.bytes();
  const double staying_share = std::max(spare, 0.0) / std::max(all, 1.0);
  parts.clear();
  // Those that stay are spread out, which gives the loads between them time.
  double allowance = 0;
  double weights = 2 * limit + needs.sum.passing + needs.sum.held;
  for (const Piece& piece : pieces) {
    parts.push_back(piece.nodes);
    const double bytes = piece.load.bytes();
    allowance += bytes * staying_share;
    if (bytes <= allowance) {
      allowance -= bytes;
      streaming.resident_bytes += bytes;
      weights += bytes;
    } else {
      streaming.parts.insert(piece.nodes.front());
      streaming.loaded_bytes += bytes;
    }
  }
  return weights;
}

[[noreturn]] void refuse(const Mapping& mapping, int64_t budget, double least, bool can_stream) {
  fail<OptionError>("a memory budget of {} is too small{}{}: the least that would do is {}MiB",
                    show_bytes(static_cast<double>(budget)),
                    mapping.sizes.empty() ? "" : " for " + show_sizes(mapping.sizes),
                    can_stream ? "" : ", and replicas cannot stream weights",
                    static_cast<int64_t>(std::ceil(least / kMebibyte)));
}

void fit(Mapping& mapping, int64_t budget, const CostModel& costs) {
  std::vector<Needs> stages;
  double whole = 0;
  double weights = 0;
  double least = 0;
  double request = 1;
  for (size_t stage = 0; stage < mapping.stages.size(); ++stage) {
    const Needs& needs = stages.emplace_back(mapping, stage, costs);
    whole += needs.if_resident(mapping.layout.replicas);
    weights += needs.resident_weights();
    least += needs.if_streamed();
    request = std::max(request, needs.request);
  }
  if (whole > static_cast<double>(budget)) {
    if (mapping.layout.replicas > 1) refuse(mapping, budget, whole, false);
    if (least > static_cast<double>(budget)) refuse(mapping, budget, std::min(least, whole), true);
    const double spare = (static_cast<double>(budget) - least) / static_cast<double>(stages.size());
    Streaming& streaming = mapping.streaming.emplace();
    // A state is ready only when the request before has left its stage.
    if (mapping.carries.empty())
      streaming.group = static_cast<size_t>(std::min(1 + spare / 2 / request, kLargestGroup));
    weights = 0;
    for (size_t stage = 0; stage < stages.size(); ++stage)
      weights += stream_stage(mapping.stages[stage], stages[stage], spare, streaming);
  }
  mapping.request_bytes = static_cast<double>(budget) - weights;
  for (const DeviceSpec& device : mapping.layout.devices)
    *mapping.request_bytes += device.threads * kScratchBytes;
}

}  // namespace

bool reads_a_table(const Node& node) {
  if (!node.is("Gather") || falls_back(&node) || !node.input(0)->is_constant() ||
      node.input(1)->is_constant())
    return false;
  const int64_t axis = node.attributes.integer("axis", 0);
  return (axis == 0 || axis == -node.input(0)->rank()) &&
         TensorStorage::file(node.input(0)->tensor) != nullptr;
}

std::vector<Value*> weights_of(const Node& node) {
  std::vector<Value*> weights = node.operands();
  std::erase_if(weights, [](const Value* value) { return !value->is_constant(); });
  for (const Subgraph& inner : node.subgraphs()) {
    inner.graph->for_each_graph(
        [&](const Graph& graph) { std::ranges::copy(graph.constants(), std::back_inserter(weights)); });
  }
  return weights;
}

double peak_activation_bytes(const std::vector<Part>& parts, const CostModel& costs) {
  std::unordered_map<const Value*, size_t> unread;
  double alive = 0;
  double peak = 0;
  for (const Part& part : parts) {
    for (const Node* node : part) {
      for (const Value* output : node->outputs()) {
        if (!output->is_used()) continue;
        alive += costs.bytes(*output);
        unread[output] = output->uses().size();
      }
      peak = std::max(peak, alive);
      for (const Value* operand : node->operands()) {
        if (const auto found = unread.find(operand); found != unread.end() && --found->second == 0)
          alive -= costs.bytes(*operand);
      }
    }
  }
  return peak;
}

double resident_bytes(const Mapping& mapping, size_t stage, size_t replicas) {
  return Needs(mapping, stage, mapping.costs()).if_resident(replicas);
}

double resident_bytes(const Mapping& mapping, size_t replicas) {
  double bytes = 0;
  for (size_t stage = 0; stage < mapping.stages.size(); ++stage)
    bytes += resident_bytes(mapping, stage, replicas);
  return bytes;
}

bool has_unknown_sizes(const Mapping& mapping) {
  const CostModel costs = mapping.costs();
  return costs.table() && costs.table()->depends_on_data();
}

void fit_into_memory(Mapping& mapping, int64_t budget) {
  if (budget < 0) fail<OptionError>("a memory budget cannot be negative");
  if (budget == 0) return;
  try {
    fit(mapping, budget, mapping.costs());
  } catch (const OptionError&) {
    // A guess at a size that only a request will tell must not refuse that request. It is counted as it runs.
    fit(mapping, budget, mapping.costs().guessing(1));
  }
}

}  // namespace skewline
