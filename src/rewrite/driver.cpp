#include "rewrite/driver.h"

#include <queue>
#include <unordered_set>

#include "base/fail.h"
#include "base/mapped_file.h"
#include "ir/tensor_storage.h"
#include "ops/infer.h"
#include "rewrite/naming.h"

namespace skewline {
namespace {

// Rule sets settle in two or three rounds. Stopping early leaves a graph that is right, only not yet
// smallest.
constexpr int kMaxRounds = 32;
constexpr int64_t kRewritesPerNode = 200;

/// What all sweeps of one run share.
struct Run {
  const RuleSet& rules;
  const RewriteOptions& options;
  int64_t rewrites_left = 0;
  RuleCounts counts{};
  bool changed = false;
  /// Rules glance at weights.
  PageTrail trail{};
  std::unordered_map<std::string, std::vector<const Rule*>> rules_by_type{};

  const std::vector<const Rule*>& rules_for(const Node& node) {
    const auto [entry, is_new] =
        rules_by_type.try_emplace(node.domain.empty() ? node.type : node.domain + "." + node.type);
    if (is_new) {
      for (const Rule& rule : rules) {
        if (rule.concerns(node)) entry->second.push_back(&rule);
      }
    }
    return entry->second;
  }
};

template <class T>
bool contains(const std::vector<T*>& items, const T* item) {
  return std::ranges::find(items, item) != items.end();
}

/// Ports name outputs, and the writer adds such a node again where one is needed.
bool only_names_outputs(const Node& node) {
  return node.is("Identity") && node.placement == Placement{} && !node.has_constraints() &&
         std::ranges::all_of(node.output()->uses(), [&](const Use& use) {
           return use.node->is_sink() && &use.node->graph() == &node.graph();
         });
}

// The shorter list moves, so that collapsing a chain costs n log n.
void move_origins(Node& from, Node& to) {
  if (from.origins.size() > to.origins.size()) from.origins.swap(to.origins);
  to.origins.insert(to.origins.end(), from.origins.begin(), from.origins.end());
}

/// A value that was made to stand for `old` takes its name, and all that was known of it.
void inherit_description(const Value& old, Value& fresh) {
  fresh.name = old.name;
  fresh.declared = old.declared;
  if (fresh.is_constant()) return;
  fresh.unparsed = old.unparsed;
  if (!fresh.is_known()) static_cast<Type&>(fresh) = old;
  if (!fresh.shape) fresh.shape = old.shape;
  for (int axis = 0; axis < old.rank(); ++axis) {
    if (!fresh.dim(axis).is_constant()) (*fresh.shape)[axis] = old.dim(axis);
  }
}

}  // namespace

/// One pass over one graph, from first node to last. Facts are refreshed on the way, so a change needs to
/// wake only the nodes behind the front that it touches.
class Sweep {
 public:
  Sweep(Graph& graph, Run& run) : graph_(graph), run_(run) {}

  void run() {
    for (Node* node : graph_.nodes()) {
      front_ = node->position;
      if (!node->is_erased() && node->is_used() && !node->is_internal() && is_in_scope(*node)) {
        for (const Subgraph& inner : node->subgraphs()) Sweep(*inner.graph, run_).run();
      }
      for (const Value* input : node->inputs()) {
        if (input && input->is_constant())
          run_.trail.pass(TensorStorage::file(input->tensor), input->tensor.byte_size());
      }
      visit(*node);
      while (!woken_.empty()) {
        Node* next = std::get<Node*>(woken_.top());
        woken_.pop();
        is_woken_.erase(next);
        visit(*next);
      }
    }
    graph_.sort();
    graph_.drop_unused_constants();
  }

 private:
  bool is_in_scope(const Node& node) const {
    return !run_.options.only_backend || node.placement.backend == *run_.options.only_backend;
  }

  void wake(Node* reader) {
    Node* node = graph_.holder_of(reader);
    if (!node || node->is_sink() || node->is_erased() || node->position > front_) return;
    if (is_woken_.insert(node).second) woken_.emplace(node->position, wakings_++, node);
  }

  void visit(Node& node) {
    if (node.is_erased()) return;
    if (!node.is_used()) {
      run_.counts["dead-code"] += std::ssize(erase_dead({&node}, nullptr, nullptr));
      run_.changed = true;
      return;
    }
    if (only_names_outputs(node)) {
      node.output()->replace_uses_with(node.input(0));
      erase_dead({&node}, nullptr, node.input(0)->producer());
      run_.changed = true;
      return;
    }
    if (node.opaque || !is_in_scope(node)) return;
    update_facts(node);
    for (const Rule* rule : run_.rules_for(node)) {
      if (node.opaque || try_rule(*rule, node)) return;
    }
  }

  bool try_rule(const Rule& rule, Node& root) {
    Builder builder(root, run_.options, memory_);
    const Replacement replacement = rule.apply(builder);
    if (!is_acceptable(replacement, builder)) {
      for (size_t index = builder.nodes_.size(); index-- > 0;) graph_.erase(*builder.nodes_[index]);
      return false;
    }
    if (--run_.rewrites_left < 0)
      fail("the rules do not settle: '{}' keeps rewriting {}", rule.name(), root.describe());
    check_types(rule, root, replacement);
    ++run_.counts[rule.name()];
    run_.changed = true;
    commit(replacement, builder);
    return true;
  }

  static bool is_acceptable(const Replacement& replacement, const Builder& builder) {
    const Node& root = builder.root();
    if (replacement.values.empty()) return false;
    if (root.placement.recompute == Recompute::Checkpoint && builder.nodes_.empty()) return false;
    for (size_t index = 0; index < root.output_count(); ++index) {
      const Value* value = index < replacement.values.size() ? replacement.values[index] : nullptr;
      if (root.output(index)->is_used() && (!value || value == root.output(index))) return false;
    }
    return true;
  }

  static void check_types(const Rule& rule, const Node& root, const Replacement& replacement) {
    for (size_t index = 0; index < root.output_count(); ++index) {
      const Value& old = *root.output(index);
      if (!old.is_used()) continue;
      const Value& fresh = *replacement.values[index];
      if ((old.is_tensor() && fresh.is_tensor() && old.dtype != fresh.dtype) ||
          (old.shape && fresh.shape && old.rank() != fresh.rank())) {
        fail("rule '{}' would turn {} into {} at {}", rule.name(), old.to_string(), fresh.to_string(),
             root.describe());
      }
    }
  }

  void commit(const Replacement& replacement, Builder& builder) {
    Node& root = builder.root();
    const std::vector<Node*>& fresh = builder.nodes_;
    if (fresh.empty()) hand_down_constraints(root);
    annotate_new_nodes(root, fresh);

    std::vector<std::pair<Value*, Value*>> changes = builder.side_replacements_;
    if (!changes.empty()) memory_.positions_are_ordered = false;
    for (size_t index = 0; index < root.output_count(); ++index) {
      if (root.output(index)->is_used()) changes.emplace_back(root.output(index), replacement.values[index]);
    }
    for (Node* node : fresh) wake(node);
    std::vector<Node*> replaced;
    for (const auto& [old, value] : changes) {
      Node* producer = value->producer();
      if (producer ? contains(fresh, producer) : contains(builder.constants_, value))
        inherit_description(*old, *value);
      if (producer && &producer->graph() == &graph_ && producer->position > root.position)
        memory_.positions_are_ordered = false;
      for (const Use& use : old->uses()) wake(use.node);
      old->replace_uses_with(value);
      if (old->producer()) replaced.push_back(old->producer());
    }

    Node* heir = fresh.empty() ? changes.back().second->producer() : worker_among(fresh);
    std::vector<const Node*> gone = erase_dead(std::move(replaced), &builder, heir);
    std::erase(gone, &root);
    gone.insert(gone.begin(), &root);
    inherit_names(fresh, gone);
    for (Node* bypassed : builder.bypassed_) {
      if (!bypassed->is_erased() && !fresh.empty()) fresh.front()->run_after(*bypassed);
    }
  }

  /// The new node that gets the origins of the old ones. A Transpose around it would carry them off as it
  /// sinks.
  static Node* worker_among(const std::vector<Node*>& fresh) {
    const auto worker =
        std::find_if(fresh.rbegin(), fresh.rend(), [](const Node* node) { return !node->is("Transpose"); });
    return worker == fresh.rend() ? fresh.back() : *worker;
  }

  static void annotate_new_nodes(const Node& root, const std::vector<Node*>& fresh) {
    if (fresh.empty()) return;
    if (fresh.back()->unparsed.empty()) fresh.back()->unparsed = root.unparsed;
    const Node* worker = worker_among(fresh);
    for (Node* node : fresh) {
      if (node != worker && !node->is("Transpose") && node->origins.empty() && !root.origins.empty())
        node->origins = {root.origins.front()};
    }
  }

  /// For a root that goes with no node in its place: what was before it stays before what was after it.
  void hand_down_constraints(const Node& root) {
    for (Node* later : root.runs_before()) {
      for (Node* earlier : root.predecessors()) later->run_after(*earlier);
    }
    for (Node* earlier : root.runs_after()) {
      for (const Value* output : root.outputs()) {
        for (const Use& use : output->uses()) {
          if (Node* user = graph_.holder_of(use.node); !user->is_sink()) user->run_after(*earlier);
        }
      }
    }
  }

  /// Erases those of `candidates` that are unused, and all that only they used. Their origins go to `heir`.
  /// Returns those that went.
  std::vector<const Node*> erase_dead(std::vector<Node*> candidates, const Builder* rewrite, Node* heir) {
    std::vector<const Node*> erased;
    while (!candidates.empty()) {
      Node& node = *candidates.back();
      candidates.pop_back();
      if (node.is_erased() || node.is_used()) continue;
      // A node that merely lost its last reader has no successor to take its constraints.
      const bool is_absorbed =
          rewrite && node.has_constraints() &&
          (&node == &rewrite->root() || std::ranges::count(rewrite->absorbable_, &node) > 0);
      pass_on_constraints(node, is_absorbed ? rewrite->nodes_ : std::vector<Node*>());
      if (heir && heir != &node) move_origins(node, *heir);
      const std::vector<Value*> operands = node.operands();
      graph_.erase(node);
      erased.push_back(&node);
      for (const Value* operand : operands) {
        if (operand->producer() && &operand->graph() == &graph_) candidates.push_back(operand->producer());
        // Its last reader may now be able to absorb it.
        if (operand->uses().size() == 1) wake(operand->uses().front().node);
      }
    }
    return erased;
  }

  static void pass_on_constraints(const Node& dying, const std::vector<Node*>& fresh) {
    const auto is_fresh = [&](const Node* node) { return contains(fresh, node); };
    for (Node* earlier : dying.runs_after()) {
      for (Node* later : dying.runs_before()) later->run_after(*earlier);
      for (Node* node : fresh) {
        if (!node->is_erased() && !is_fresh(earlier)) node->run_after(*earlier);
      }
    }
    for (Node* later : dying.runs_before()) {
      for (Node* node : fresh) {
        if (!node->is_erased() && !is_fresh(later)) later->run_after(*node);
      }
    }
  }

  using Waking = std::tuple<int64_t, int64_t, Node*>;  // position, then a count that never ties

  Graph& graph_;
  Run& run_;
  SweepMemory memory_;
  int64_t front_ = 0;
  int64_t wakings_ = 0;
  std::priority_queue<Waking, std::vector<Waking>, std::greater<>> woken_;
  std::unordered_set<const Node*> is_woken_;
};

RuleCounts apply_rules(Module& module, const RuleSet& rules, const RewriteOptions& options) {
  std::vector<Graph*> graphs{module.graph.get()};
  for (const Function& function : module.functions) graphs.push_back(function.body.get());
  Run run{rules, options};
  for (Graph* graph : graphs) {
    run.rewrites_left = kRewritesPerNode;
    graph->for_each_node([&](const Node&) { run.rewrites_left += kRewritesPerNode; });
    run.changed = true;
    for (int round = 0; round < kMaxRounds && std::exchange(run.changed, false); ++round)
      Sweep(*graph, run).run();
    graph->for_each_node([](Node& node) {
      std::ranges::sort(node.origins);
      node.origins.erase(std::unique(node.origins.begin(), node.origins.end()), node.origins.end());
    });
  }
  return run.counts;
}

}  // namespace skewline
