#include "tools/trial_inputs.h"

#include <cmath>
#include <random>
#include <unordered_map>
#include <unordered_set>

#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/axes.h"
#include "tools/sample_inputs.h"

namespace skewline {
namespace {

/// An axis of a tensor that an input holds indices into.
struct Lookup {
  const Value* table;
  int64_t axis;

  int64_t rows() const { return table->dim(axis).value(); }
};

bool only_moves_elements(const Node& node) {
  constexpr std::array kMovers{"Cast",  "Slice", "Transpose", "Expand", "Concat",
                               "Split", "Tile",  "Pad",       "Where"};
  return has_trait(node, Trait::View) || (node.is_standard() && std::ranges::count(kMovers, node.type) > 0);
}

/// For each value whose elements reach a Gather as indices, the shortest axis that they must fit.
std::unordered_map<const Value*, Lookup> lookups_of(const Graph& graph) {
  std::vector<const Node*> nodes;
  graph.for_each_node([&](const Node& node) { nodes.push_back(&node); });
  std::unordered_map<const Value*, Lookup> lookups;
  const auto note = [&](const Value* indices, const Lookup& lookup) {
    Lookup& known = lookups.try_emplace(indices, lookup).first->second;
    if (lookup.rows() < known.rows()) known = lookup;
  };
  for (size_t index = nodes.size(); index-- > 0;) {
    const Node& node = *nodes[index];
    const bool gathers = node.is("Gather") || node.is("GatherElements");
    if (gathers && node.input(0)->shape) {
      const Lookup lookup{node.input(0),
                          resolve_axis(node.attributes.integer("axis", 0), node.input(0)->rank())};
      if (lookup.table->dim(lookup.axis).is_constant() && lookup.rows() > 0) note(node.input(1), lookup);
    }
    if (!gathers && !only_moves_elements(node)) continue;
    for (const Value* output : node.outputs()) {
      if (!lookups.contains(output)) continue;
      for (size_t slot = 0; slot < node.inputs().size(); ++slot) {
        const bool is_data = node.is("Where") ? slot > 0 : slot == 0 || node.is("Concat");
        if (is_data && node.input(slot)) note(node.input(slot), Lookup(lookups.at(output)));
      }
    }
  }
  return lookups;
}

/// The rows in which two constant tables differ most, the worst first.
Ints rows_that_differ(const Lookup& a, const Lookup& b) {
  constexpr size_t kMostRows = 4;
  const Tensor& left = a.table->tensor;
  const Tensor& right = b.table->tensor;
  if (!left || !right || a.axis != 0 || left.shape() != right.shape() || identical(left, right)) return {};
  const auto xs = numbers_of(left);
  const auto ys = numbers_of(right);
  if (!xs || !ys) return {};
  std::vector<double> gaps(a.rows());
  for (size_t index = 0, width = xs->size() / gaps.size(); index < xs->size(); ++index) {
    const double x = (*xs)[index];
    const double y = (*ys)[index];
    const double gap = std::isnan(x) != std::isnan(y) ? INFINITY : std::abs(x - y);
    if (gap > gaps[index / width]) gaps[index / width] = gap;
  }
  Ints rows = axes_between(0, a.rows());
  std::ranges::stable_sort(rows, std::greater<>(), [&](int64_t row) { return gaps[row]; });
  rows.resize(std::min(rows.size(), kMostRows));
  return rows;
}

/// The indices that an input may hold, and those that it should.
struct IndexRange {
  int64_t rows;
  Ints telling;
};

std::map<std::string, IndexRange> index_ranges(const Graph& a, const Graph& b) {
  const auto by_name = [](const Graph& graph) {
    const auto lookups = lookups_of(graph);
    std::map<std::string, Lookup> inputs;
    for (const Value* input : graph.inputs()) {
      if (lookups.contains(input) && is_integer(input->dtype)) inputs.emplace(input->name, lookups.at(input));
    }
    return inputs;
  };
  const std::map<std::string, Lookup> theirs = by_name(b);
  std::map<std::string, IndexRange> ranges;
  for (const auto& [name, lookup] : by_name(a)) {
    Ints telling = theirs.contains(name) ? rows_that_differ(lookup, theirs.at(name)) : Ints();
    telling.push_back(lookup.rows() - 1);
    ranges.emplace(name, IndexRange{lookup.rows(), std::move(telling)});
  }
  return ranges;
}

/// The values whose elements decide a size or a number of trips, as the speed of speech does.
std::unordered_set<const Value*> values_that_set_work(const Graph& graph) {
  std::unordered_set<const Value*> found;
  std::vector<const Value*> pending;
  const auto note = [&](const Value* value) {
    if (value && found.insert(value).second) pending.push_back(value);
  };
  graph.for_each_node([&](const Node& node) {
    for (size_t slot = 0; slot < node.inputs().size(); ++slot) {
      if (is_shape_operand(node, slot) || (node.is("Loop") && slot == 0)) note(node.input(slot));
    }
  });
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    const Node* source =
        value->producer() || value->is_constant() ? value->producer() : value->graph().owner();
    if (!source || has_trait(*source, Trait::ReadsShape)) continue;
    std::ranges::for_each(source->operands(), note);
    for (const Subgraph& inner : source->subgraphs()) std::ranges::for_each(inner.graph->outputs(), note);
  }
  return found;
}

/// Where only the second model fixes a size, both get that size.
NamedSizes sizes_fixed_by(const Signature& b, const Signature& a) {
  std::unordered_map<std::string_view, const Type*> theirs;
  for (const Port& port : b.ports()) theirs[port.name] = &port.declared;
  NamedSizes fixed;
  for (const Port& port : a.ports()) {
    const Type* twin = theirs[port.name];
    for (int axis = 0; twin && axis < std::min(port.declared.rank(), twin->rank()); ++axis) {
      const std::string* name = port.declared.dim(axis).name();
      if (name && twin->dim(axis).is_constant()) fixed[*name] = twin->dim(axis).value();
    }
  }
  return fixed;
}

struct Recipe {
  /// Sizes that differ show a mix-up of axes. Equal and round ones suit models that take no others.
  int64_t leading;
  int64_t other;
  bool is_staggered;
  Spread spread{};
  bool spans_tables = true;
  double slack = 1;
};

constexpr std::array kRecipes{
    Recipe{2, 5, true},
    Recipe{3, 37, true},
    Recipe{1, 1, false, {}, false},
    Recipe{1, 64, false},
    // For roots and logarithms, and for integers that are more than flags.
    Recipe{2, 8, false, {.is_positive = true}},
    Recipe{2, 8, false, {.is_positive = true, .most_integer = 9}},
    // For bounds, and whatever else sets in far from 0.
    Recipe{2, 32, false, {.scale = 64, .least_integer = -9, .most_integer = 30}, true, 100},
    Recipe{2, 32, false, {.scale = 64}, true, 100},
};

Tensor draw_indices(const Tensor& like, const IndexRange& range, std::mt19937_64& random) {
  Ints indices(like.size());
  for (int64_t& index : indices) index = static_cast<int64_t>(random() % range.rows);
  std::copy_n(range.telling.begin(), std::min(range.telling.size(), (indices.size() + 1) / 2),
              indices.begin());
  return integer_tensor(like.dtype(), like.shape(), indices);
}

}  // namespace

std::vector<Trial> trials_for(const Module& a, const Module& b) {
  const Signature signature(*a.graph);
  const NamedSizes fixed = sizes_fixed_by(Signature(*b.graph), signature);
  const std::map<std::string, IndexRange> ranges = index_ranges(*a.graph, *b.graph);
  const bool has_other_integers = std::ranges::any_of(signature.ports(), [&](const Port& port) {
    return is_integer(port.declared.dtype) && !port.fallback && !ranges.contains(port.name);
  });
  const std::unordered_set<const Value*> set_work = values_that_set_work(*a.graph);
  std::vector<Trial> trials;
  for (const Recipe& recipe : kRecipes) {
    if (recipe.spread.most_integer > 1 && !has_other_integers) continue;
    NamedSizes sizes = signature.typical_sizes(fixed, recipe.leading, recipe.other);
    int64_t step = 0;
    for (auto& [name, size] : sizes)
      size += recipe.is_staggered && !fixed.contains(name) && size == recipe.other ? step++ : 0;
    Feed feed = sample_inputs(signature, sizes, trials.size(), recipe.spread);
    if (recipe.spread.scale > 1) {
      const Feed modest = sample_inputs(signature, sizes, trials.size());
      for (const Value* input : a.graph->inputs()) {
        if (is_float(input->dtype) && set_work.contains(input) && modest.contains(input->name))
          feed[input->name] = modest.at(input->name);
      }
    }
    std::mt19937_64 random(trials.size());
    for (auto& [name, datum] : feed) {
      if (recipe.spans_tables && ranges.contains(name))
        datum = draw_indices(datum.tensor(), ranges.at(name), random);
    }
    trials.push_back({std::move(feed), recipe.slack});
  }
  return trials;
}

}  // namespace skewline
