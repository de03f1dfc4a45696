#pragma once

#include "planner/planner.h"
#include "runtime/request.h"

// Runs of a model on one thread, to learn its sizes and its times.
namespace skewline {

/// Simplifies and lowers a copy of a model that was only checked, as a session would.
Module compile_copy(const Module& module, const NamedSizes& sizes);

/// The costs of a request with these sizes. Where sizes follow from values, and there is a `sample`, the
/// nodes that they need are run on it, and this throws if they fail.
CostModel costs_of_request(const Module& module, Form form, const NamedSizes& sizes, const Values* sample);

/// Whether a lowered graph takes long enough for its times to be told apart from noise, and by its estimate
/// for one core no longer than its user will wait for, many times over.
bool is_worth_timing(const Graph& lowered, const CostModel& costs, double most_seconds = 1);

/// Whether the weights can be packed several times over while the user waits.
bool is_quick_to_load(const Module& module);

/// Each kernel, with the least of a few times.
std::vector<KernelTime> time_kernels(Module lowered, const NamedSizes& sizes, const Values& inputs);

/// Runs models that stand alone one after the other, each as a session of one thread, on the inputs and the
/// earlier results that it names. Returns the least of a few times for each.
std::vector<double> time_parts(std::vector<Module> parts, Feed values);

}  // namespace skewline
