#pragma once

#include "device/device.h"
#include "formats/costs_file.h"
#include "ir/module.h"

// The times of a session's kernels, in terms of a file's own nodes.
namespace skewline {

/// Each of the `nodes` gets a share, by its estimate, of each kernel that does its work. A kernel that does
/// the work of none, such as a change of layout, counts with the next.
std::vector<double> shares_of(const std::vector<KernelTime>& kernels, const std::vector<Node*>& nodes,
                              const std::vector<double>& estimates);

/// The same for the nodes of `module`, as a costs file has them.
MeasuredCosts attribute_costs(const Module& module, const std::map<std::string, int64_t>& sizes,
                              const std::vector<KernelTime>& kernels);

}  // namespace skewline
