#pragma once

#include "ir/module.h"
#include "partition/parts.h"
#include "session/devices.h"
#include "session/signature.h"

// The steps from a file to a plan, in order.
namespace skewline {

/// Reads a model, or the parts that a .conn.json file lists. Lets `adjust` change it, then checks it and
/// infers its facts.
Module load(ModelSource source, const std::function<void(Module&)>& adjust = {});

/// How many stages the nodes have been put in already, as those of joined parts have.
int given_stages(const Module& module);

/// A model that has been made as simple as it can be, before anything is known of where it will run.
struct Prepared {
  Module module;
  Signature signature;
};
Prepared prepare(ModelSource source);

/// The part of `prepare` that follows loading. The module has no functions.
void simplify_for_running(Module& module);

/// Gives each node a backend, which then lowers and fuses its own.
void place_on_backends(Module& module, BackendChoice choice, const CostModel& costs);

/// Where each node runs.
struct Plan {
  struct Stage {
    size_t device;
    std::vector<Part> parts;
  };

  Module module;
  std::vector<DeviceSpec> devices;
  std::vector<Stage> stages;
  /// What the costs were estimated for.
  NamedSizes sizes;
};
Plan make_plan(const Module& prepared, BackendChoice choice, const DeviceLayout& layout,
               const NamedSizes& sizes);

}  // namespace skewline
