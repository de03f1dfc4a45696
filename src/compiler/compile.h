#pragma once

#include "backends/weight_store.h"
#include "compiler/model_files.h"
#include "compiler/pass_runner.h"
#include "compiler/signature.h"
#include "ir/module.h"
#include "schedule/carry.h"

// The passes from a file to fused kernels. `prepare` runs once for a model, and `compile` once for each plan.
namespace skewline {

/// Reads a model, or the parts that a .conn.json file lists. Lets `adjust` change it, then checks it and
/// infers its facts.
Module load(ModelSource source, const std::function<void(Module&)>& adjust = {});

/// For `load`, where costs will be estimated: gives the inputs' sizes the names of `Signature::ports`, and
/// leaves their declarations alone.
void name_open_sizes(Module& module);

/// Declares the inputs as `Signature::ports` does, since costs are estimated from named sizes.
void declare_named_sizes(Module& module);

/// How many stages the nodes have been put in already, as those of joined parts have.
int given_stages(const Module& module);

/// A model that has been made as simple as it can be, before anything is known of where it will run.
struct Prepared {
  Module module;
  Signature signature;
  std::vector<Carry> carries;
  ModelFiles files{};
  /// The passes that follow write here too, unless it is null.
  PassDump* dump = nullptr;
  /// Every plan of the model takes its packed weights from here.
  WeightStore weights{};
  /// The outputs that are there to be the next request's inputs, and so stay on their devices.
  std::vector<size_t> state_outputs{};
};

/// `carry` leads from the names of outputs to those of inputs. The parts that have `runners` are sealed.
Prepared prepare(ModelSource source, const std::map<std::string, std::string>& carry = {},
                 PassDump* dump = nullptr, const RunnerFactories& runners = {});

/// The simplification of `prepare`. The module has no functions.
void simplify_for_running(Module& module);

/// Returns a copy of a simplified module, in which each node has a backend and is lowered and fused. A
/// `cut_stages` that is given puts the nodes into stages first, and nothing is then fused across those.
Module compile(const Module& simplified, BackendChoice choice, const CostModel& costs,
               PassDump* dump = nullptr, const std::function<void(Module&)>& cut_stages = {});

/// Has each backend lower and fuse the nodes that are assigned to it.
void lower(Module& module);

}  // namespace skewline
