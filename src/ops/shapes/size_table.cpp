#include "ops/shapes/size_table.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "base/text.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "ops/fused.h"
#include "ops/infer.h"

namespace skewline {
namespace {

using Cause = Loss::Cause;
using Topic = SizeTable::Question::Topic;

/// Shapes are computed in tensors far smaller than this. Older exports count positions with larger ones.
constexpr int64_t kMaxComputed = 1 << 13;

bool is_small(const Type& type) {
  const Dim count = type.shape ? product(*type.shape) : Dim::unknown();
  return count.is_constant() && count.value() <= kMaxComputed;
}

bool has_named_shape(const Type& type) {
  return type.shape && std::ranges::all_of(*type.shape, follows_from_names);
}

std::optional<double> number_in(const Facts& facts) {
  return facts.tensor ? single_number(facts.tensor) : std::nullopt;
}

/// The type, with the sizes that differ in the other left unknown.
Facts common_to(const Type& type, const Type& other) {
  Facts common{type};
  if (type.rank() != other.rank()) common.shape.reset();
  for (int axis = 0; axis < common.rank(); ++axis) {
    if (type.dim(axis) != other.dim(axis)) (*common.shape)[axis] = Dim::unknown();
  }
  return common;
}

/// A size that has a symbol stays equal to its copies. Returns whether any lacked one.
bool name_unknown_sizes(Facts& facts) {
  bool has_any = false;
  for (int axis = 0; axis < facts.rank(); ++axis) {
    if (!facts.dim(axis).is_unknown()) continue;
    (*facts.shape)[axis] = Dim::anonymous();
    has_any = true;
  }
  return has_any;
}

Facts stacked(const Type& slice, int64_t axis, const Dim& count) {
  Facts stack{slice};
  if (stack.shape) stack.shape->insert(stack.shape->begin() + resolve_axis(axis, slice.rank() + 1), count);
  return stack;
}

/// A symbol from inside a body means something new on each run.
void forget_symbols(std::vector<Facts>& results) {
  for (Facts& result : results) {
    for (int axis = 0; axis < result.rank(); ++axis) {
      if (!result.dim(axis).is_constant()) (*result.shape)[axis] = Dim::unknown();
    }
    if (!result.tensor) result.elements.reset();
  }
}

}  // namespace

class SizeTable::Walk {
 public:
  Walk(SizeTable& table, FunctionRef<int64_t(const std::string&)> size_of, const Evaluator& evaluator,
       const Observations& observed)
      : table_(table), size_of_(size_of), evaluator_(evaluator), observed_(observed) {}

  void through_main(const Graph& graph) {
    for (size_t index = 0; Value* input : graph.inputs()) {
      const Port& port = graph.input_ports()[index++];
      Facts facts = port.fallback ? Facts::of(port.fallback) : Facts{{input->dtype, {}, input->container}};
      if (const auto seen = observed_.find(input); seen != observed_.end()) facts = seen->second;
      if (!settle(*input, std::move(facts)))
        table_.losses_.push_back({Cause::Rank, text("input '{}'", port.name)});
    }
    through(graph);
  }

 private:
  void through(const Graph& graph) {
    for (const Node* node : graph.nodes()) {
      Loss loss{node->opaque ? Cause::Operator : Cause::Values, {}};
      std::vector<Facts> results(node->output_count());
      try {
        if (!node->opaque) results = results_of(*node);
      } catch (const Error& error) {
        // A size that nobody gave is a guess, which may not suit the model. Its symbols still tell something.
        loss = {Cause::Misfit, error.what()};
      }
      results.resize(node->output_count());
      bool is_lost = false;
      for (size_t index = 0; Value* output : node->outputs()) {
        if (settle(*output, std::move(results[index++])) || !output->is_used()) continue;
        is_lost = true;
        if (!graph.owner()) table_.questions_.push_back({output, Topic::Shape});
      }
      if ((!is_lost && !node->opaque) || fused_body(*node)) continue;
      if (!is_lost) loss.cause = Cause::Work;
      if (loss.place.empty()) loss.place = node->describe();
      table_.losses_.push_back(std::move(loss));
    }
  }

  /// Fills the gaps in what was inferred from what else is known. Returns false if that leaves a size which
  /// does not come from an earlier loss.
  bool settle(const Value& value, Facts facts) {
    if (!facts.is_known()) facts = {{value.dtype, facts.shape, value.container}};
    if (const auto seen = observed_.find(&value); seen != observed_.end()) {
      if (seen->second.tensor) facts = seen->second;
      if (!facts.sizes()) facts.shape = seen->second.shape;
    }
    fill_in(facts, value);
    if (value.declared && value.producer() && value.producer()->opaque) fill_in(facts, *value.declared);
    const bool is_followed = !name_unknown_sizes(facts) && (facts.shape || !facts.container.empty());
    if (!facts.sizes()) facts.elements.reset();
    if (const auto integers = facts.elements && !facts.tensor ? facts.integers() : std::nullopt)
      facts.tensor = integer_tensor(facts.dtype, facts.sizes().value(), *integers);
    table_.facts_[&value] = std::move(facts);
    return is_followed;
  }

  void fill_in(Facts& facts, const Type& symbolic) const {
    if (!facts.shape && symbolic.shape) facts.shape.emplace(symbolic.rank(), Dim::unknown());
    for (int axis = 0; axis < facts.rank() && facts.rank() == symbolic.rank(); ++axis) {
      if (facts.dim(axis).is_constant()) continue;
      bool is_named = true;
      const double size = symbolic.dim(axis).estimate([&](const std::string& name) {
        const int64_t given = name.empty() ? -1 : size_of_(name);
        is_named = is_named && given >= 0;
        return static_cast<double>(given);
      });
      if (is_named && size <= limits::kTensorElements)
        (*facts.shape)[axis] = static_cast<int64_t>(std::max(size, 0.0));
    }
  }

  std::vector<Facts> results_of(const Node& node) {
    if (const Graph* body = fused_body(node)) return call(*body, operands_from(node, 0));
    if (node.subgraphs().empty()) return inferred(node);
    std::vector<Facts> results;
    if (node.is("If"))
      results = branch(node);
    else if (node.is("Loop"))
      results = loop(node);
    else if (node.is("Scan") && node.version >= kFirstScanWithoutBatch)
      results = scan(node);
    else
      table_.losses_.push_back({Cause::Trips, node.describe()});
    forget_symbols(results);
    return results;
  }

  std::vector<Facts> inferred(const Node& node) const {
    std::vector<const Facts*> operands;
    bool is_computable = !node.is_internal();
    for (const Value* input : node.inputs()) {
      const Facts* operand = operands.emplace_back(input ? &table_[*input] : nullptr);
      is_computable = is_computable && (!operand || (operand->tensor && is_small(*operand)));
    }
    std::vector<Facts> results = infer_outputs(OpView(node, operands));
    const auto is_wanted = [](const Facts& result) {
      return result.is_tensor() && !result.integers() && (is_small(result) || !result.sizes());
    };
    if (is_computable && std::ranges::all_of(results, is_wanted) && is_deterministic(node))
      compute(node, operands, results);
    return results;
  }

  void compute(const Node& node, const std::vector<const Facts*>& operands, std::vector<Facts>& results) const
      try {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const Facts* operand : operands) tensors.push_back(operand ? operand->tensor : Tensor());
    const auto sizes = has_trait(node, Trait::View) ? results[0].sizes() : std::nullopt;
    tensors = sizes ? std::vector{tensors[0].reshaped(*sizes)} : evaluator_.prepare(node)(tensors);
    for (size_t index = 0; index < results.size(); ++index) {
      if (tensors[index]) results[index] = Facts::of(tensors[index]);
    }
  } catch (const Error&) {
    // Without a kernel, what was inferred stands.
    return;
  }

  std::vector<Facts> operands_from(const Node& node, size_t first) const {
    std::vector<Facts> operands;
    for (size_t slot = first; slot < node.inputs().size(); ++slot)
      operands.push_back(node.input(slot) ? table_[*node.input(slot)] : Facts());
    return operands;
  }

  std::vector<Facts> call(const Graph& body, std::vector<Facts> arguments) {
    if (arguments.size() != body.input_ports().size())
      fail("{} does not fit its body", body.owner()->describe());
    for (size_t index = 0; const Value* input : body.inputs())
      table_.facts_[input] = std::move(arguments[index++]);
    through(body);
    std::vector<Facts> results;
    for (const Value* output : body.outputs()) results.push_back(table_[*output]);
    return results;
  }

  std::vector<Facts> branch(const Node& node) {
    const Graph& first = *node.subgraph("then_branch");
    const Graph& second = *node.subgraph("else_branch");
    if (const std::optional<double> condition = number_in(table_[*node.input(0)])) {
      table_.runs_[&first] = *condition != 0 ? 1 : 0;
      table_.runs_[&second] = *condition != 0 ? 0 : 1;
      return call(*condition != 0 ? first : second, {});
    }
    if (!node.graph().owner()) table_.questions_.push_back({node.input(0), Topic::Elements});
    std::vector<Facts> results = call(first, {});
    const std::vector<Facts> others = call(second, {});
    for (size_t index = 0; index < results.size(); ++index)
      results[index] = common_to(results[index], others.at(index));
    return results;
  }

  /// The results of any trip of a body, whose outputs from `given` on are the next trip's inputs from `taken`
  /// on. Those keep only the sizes that a trip leaves alone.
  std::vector<Facts> any_trip(const Node& node, std::vector<Facts> arguments, size_t taken, size_t given,
                              size_t carried) {
    const Graph& body = *node.subgraph("body");
    std::vector<Facts> results = call(body, arguments);
    if (results.size() < given + carried) fail("{} does not fit its body", node.describe());
    bool has_changed = false;
    for (size_t index = 0; index < carried; ++index) {
      Facts& argument = arguments[taken + index];
      has_changed = has_changed || (argument.shape && argument.shape != results[given + index].shape);
      argument = common_to(argument, results[given + index]);
      name_unknown_sizes(argument);
    }
    if (has_changed) table_.losses_.push_back({Cause::Growth, node.describe()});
    // Were the loops inside followed twice again, the time would double with each level.
    if (has_changed && !std::exchange(is_repeating_, true)) {
      results = call(body, arguments);
      is_repeating_ = false;
    }
    for (size_t index = 0; index < carried; ++index)
      results[given + index] = common_to(results[given + index], arguments[taken + index]);
    return results;
  }

  std::vector<Facts> loop(const Node& node) {
    const std::optional<double> most = node.input(0) ? number_in(table_[*node.input(0)]) : std::nullopt;
    const std::optional<double> starts = node.input(1) ? number_in(table_[*node.input(1)]) : 1;
    std::vector<Facts> arguments{{{DType::Int64, Shape{}}}, Facts::of(integer_tensor(DType::Bool, {}, {1}))};
    for (const Facts& initial : operands_from(node, 2))
      arguments.push_back({static_cast<const Type&>(initial)});
    const size_t carried = arguments.size() - 2;
    std::vector<Facts> results = any_trip(node, std::move(arguments), 2, 1, carried);
    const bool goes_on = !node.input(1) || number_in(results.front()) == 1.0;
    results.erase(results.begin());

    Dim trips = 0;
    if (starts == 1.0 && goes_on && most && *most <= limits::kTensorElements)
      trips = static_cast<int64_t>(std::max(*most, 0.0));
    else if (starts != 0.0)
      trips = observed_trips(node);
    count_trips(node, trips);
    for (Facts& row : std::span(results).subspan(carried)) row = stacked(row, 0, trips);
    return results;
  }

  Dim observed_trips(const Node& loop) {
    Value* counter = loop.subgraph("body")->inputs().front();
    if (const auto seen = observed_.find(counter); seen != observed_.end())
      return seen->second.integers().value().front();
    if (!loop.graph().owner()) table_.questions_.push_back({counter, Topic::Trips});
    return Dim::unknown();
  }

  std::vector<Facts> scan(const Node& node) {
    std::vector<Facts> arguments;
    for (const Facts& operand : operands_from(node, 0))
      arguments.push_back({static_cast<const Type&>(operand)});
    const int64_t scanned = node.attributes.integer("num_scan_inputs", 0);
    if (scanned < 1 || scanned > std::ssize(arguments)) fail("{} has nothing to scan", node.describe());
    const size_t carried = arguments.size() - scanned;
    const auto axis_of = [&](const char* attribute, size_t index) {
      const Ints axes = node.attributes.integers(attribute);
      return index - carried < axes.size() ? axes[index - carried] : 0;
    };
    Dim trips = Dim::unknown();
    for (size_t index = carried; index < arguments.size(); ++index) {
      std::optional<Shape>& shape = arguments[index].shape;
      if (!shape) continue;
      const auto axis = shape->begin() + resolve_axis(axis_of("scan_input_axes", index), std::ssize(*shape));
      if (!trips.is_constant()) trips = *axis;
      shape->erase(axis);
    }
    std::vector<Facts> results = any_trip(node, std::move(arguments), 0, 0, carried);
    count_trips(node, trips);
    for (size_t index = carried; index < results.size(); ++index)
      results[index] = stacked(results[index], axis_of("scan_output_axes", index), trips);
    return results;
  }

  void count_trips(const Node& node, const Dim& trips) {
    if (trips.is_constant())
      table_.runs_[node.subgraph("body")] = static_cast<double>(trips.value());
    else
      table_.losses_.push_back({Cause::Trips, node.describe()});
  }

  static constexpr int kFirstScanWithoutBatch = 9;

  SizeTable& table_;
  FunctionRef<int64_t(const std::string&)> size_of_;
  const Evaluator& evaluator_;
  const Observations& observed_;
  bool is_repeating_ = false;
};

SizeTable::SizeTable(const Graph& graph, FunctionRef<int64_t(const std::string&)> size_of,
                     const Evaluator& evaluator, const Observations& observed)
    : is_observed_(!observed.empty()) {
  Walk(*this, size_of, evaluator, observed).through_main(graph);
}

const Facts& SizeTable::operator[](const Value& value) const {
  const auto found = facts_.find(&value);
  return found == facts_.end() ? value : found->second;
}

std::optional<double> SizeTable::runs_of(const Graph& inner) const {
  const auto found = runs_.find(&inner);
  return found == runs_.end() ? std::nullopt : std::optional(found->second);
}

std::string explain_loss(const SizeTable* table) {
  if (!table || table->losses().empty()) return {};
  const std::vector<Loss>& losses = table->losses();
  const auto first = std::ranges::find_if(losses, [](const Loss& loss) { return loss.cause != Cause::Work; });
  const Loss& loss = first == losses.end() ? losses.front() : *first;
  const char* help = table->is_observed() ? "" : " Give a typical request with --input.";
  switch (loss.cause) {
    case Cause::Rank:
      return text("Sizes are lost at {}, which declares no shape.{}", loss.place, help);
    case Cause::Values:
      return text("Sizes are lost at {}, where they follow from the values of a request.{}", loss.place,
                  help);
    case Cause::Trips:
      return text("Sizes are lost at {}, whose number of trips follows from the values of a request.{}",
                  loss.place, help);
    case Cause::Growth:
      return text("Sizes are lost at {}, which carries a value whose shape changes.", loss.place);
    case Cause::Operator:
      return text("Sizes are lost at {}, whose operator is not known here.{}", loss.place, help);
    case Cause::Work:
      return text("The work of {} cannot be counted here.", loss.place);
    default:
      return text("Sizes are lost at {}.{}", loss.place,
                  table->is_observed() ? "" : " Give sizes that fit with --hint or --input.");
  }
}

bool follows_from_names(const Dim& size) {
  if (size.is_constant()) return true;
  bool is_named = true;
  size.estimate([&](const std::string& name) {
    is_named = is_named && !name.empty();
    return 1.0;
  });
  return is_named;
}

bool symbols_suffice(const Graph& graph) {
  const auto is_told = [](const Value* value) { return !value->is_used() || has_named_shape(*value); };
  return std::ranges::all_of(graph.inputs(), is_told) &&
         std::ranges::all_of(graph.nodes(), [&](const Node* node) {
           const Graph* body = fused_body(*node);
           return !node->opaque && (body ? symbols_suffice(*body) : node->subgraphs().empty()) &&
                  std::ranges::all_of(node->outputs(), is_told);
         });
}

}  // namespace skewline
