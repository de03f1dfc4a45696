#include "autodiff/calls.h"

#include <unordered_set>

#include "base/fail.h"
#include "ir/copy.h"
#include "ops/infer.h"

namespace skewline::train {
namespace {

bool are_alike(const Facts& a, const Facts& b) {
  return a.dtype == b.dtype && a.container == b.container && a.shape == b.shape && a.elements == b.elements;
}

Facts without_tensor(const Facts& facts) { return {static_cast<const Type&>(facts), facts.elements}; }

class Specializer {
 public:
  explicit Specializer(Module& module) : module_(module) {
    originals_.functions = std::exchange(module.functions, {});
  }

  void infer(const Graph& graph) {
    for (Node* node : graph.nodes()) {
      for (const Subgraph& inner : node->subgraphs()) infer(*inner.graph);
      if (const Function* callee = find_callee(originals_, *node))
        specialize(*node, *callee);
      else
        update_facts(*node);
    }
  }

 private:
  struct Variant {
    const Function* original;
    const Graph* body;
    Operator call;
  };

  // Every call gets facts of its own, since a size that depends on data may differ between two.
  void specialize(Node& call, const Function& original) {
    Function function = clone(original);
    const std::vector<Value*> parameters = function.body->inputs();
    for (size_t slot = 0; slot < parameters.size(); ++slot)
      parameters[slot]->set_facts(without_tensor(*call.input(slot)));
    function.body->for_each_node([](const Node& node) {
      for (Value* output : node.outputs()) {
        output->set_facts({});
        output->declared.reset();
      }
    });
    infer(*function.body);
    for (size_t index = 0; index < call.output_count(); ++index)
      call.output(index)->set_facts(without_tensor(*function.body->outputs()[index]));

    const auto known = std::ranges::find_if(variants_, [&](const Variant& variant) {
      return variant.original == &original &&
             std::ranges::equal(variant.body->inputs(), parameters,
                                [](const Value* a, const Value* b) { return are_alike(*a, *b); });
    });
    if (known != variants_.end()) {
      static_cast<Operator&>(call) = known->call;
      return;
    }
    const Graph* body = function.body.get();
    static_cast<Operator&>(call) = add_callee(module_, std::move(function));
    variants_.push_back({&original, body, call});
  }

  Module& module_;
  Module originals_;
  std::vector<Variant> variants_;
};

}  // namespace

const Function* find_callee(const Module& module, const Operator& op) {
  const auto found = std::ranges::find_if(module.functions, [&](const Function& function) {
    return function.name == op.type && function.domain == op.domain && function.overload == op.overload;
  });
  return found == module.functions.end() ? nullptr : &*found;
}

Operator add_callee(Module& module, Function function) {
  Operator call{function.name, function.domain, function.overload, module.opsets[function.domain], true};
  for (int count = 2; find_callee(module, call); ++count) call.type = text("{}_{}", function.name, count);
  function.name = call.type;
  module.functions.push_back(std::move(function));
  return call;
}

bool has_only_plain_functions(const Module& module) {
  bool is_plain = true;
  const auto check_call = [&](const Node& node) {
    const Function* callee = find_callee(module, node);
    is_plain = is_plain && (!callee || (std::ranges::count(node.inputs(), nullptr) == 0 &&
                                        node.inputs().size() == callee->body->input_ports().size()));
  };
  module.graph->for_each_node(check_call);
  for (const Function& function : module.functions) {
    const auto own = function.opsets.find("");
    is_plain = is_plain && function.attribute_names.empty() && function.attribute_defaults.empty() &&
               module.opsets.contains(function.domain) &&
               (own == function.opsets.end() || own->second == module.opset());
    function.body->for_each_node(check_call);
  }
  return is_plain;
}

void specialize_calls(Module& module) {
  if (module.functions.empty()) return;
  Specializer(module).infer(*module.graph);
  drop_uncalled_functions(module);
}

void drop_uncalled_functions(Module& module) {
  std::unordered_set<const Graph*> called;
  for (std::vector<const Graph*> callers{module.graph.get()}; !callers.empty();) {
    const Graph* caller = callers.back();
    callers.pop_back();
    caller->for_each_node([&](const Node& node) {
      const Function* callee = find_callee(module, node);
      if (callee && called.insert(callee->body.get()).second) callers.push_back(callee->body.get());
    });
  }
  std::erase_if(module.functions, [&](const Function& f) { return !called.contains(f.body.get()); });
}

}  // namespace skewline::train
