#pragma once

#include "compiler/model_files.h"
#include "compiler/signature.h"
#include "ir/module.h"
#include "schedule/carry.h"

// The steps from a file to fused kernels, in order. plan.h cuts those into stages.
namespace skewline {

/// Reads a model, or the parts that a .conn.json file lists. Lets `adjust` change it, then checks it and
/// infers its facts.
Module load(ModelSource source, const std::function<void(Module&)>& adjust = {});

/// For `load`, where costs will be estimated: gives the inputs' sizes the names of `Signature::ports`, and
/// leaves their declarations alone.
void name_open_sizes(Module& module);

/// How many stages the nodes have been put in already, as those of joined parts have.
int given_stages(const Module& module);

/// A model that has been made as simple as it can be, before anything is known of where it will run.
struct Prepared {
  Module module;
  Signature signature;
  std::vector<Carry> carries;
  ModelFiles files{};
};

/// `carry` leads from the names of outputs to those of inputs.
Prepared prepare(ModelSource source, const std::map<std::string, std::string>& carry = {});

/// The part of `prepare` that follows loading. The module has no functions.
void simplify_for_running(Module& module);

/// Gives each node a backend, which then lowers and fuses its own.
void place_on_backends(Module& module, BackendChoice choice, const CostModel& costs);

/// The second half of that.
void lower(Module& module);

}  // namespace skewline
