#pragma once

#include "compiler/signature.h"
#include "device/device.h"
#include "formats/costs_file.h"
#include "partition/model_parts.h"

// Costs in terms of a file's own nodes, from what a session makes of them.
namespace skewline {

/// Shares each kernel's time among the nodes of `module` whose work it did, by their estimated costs.
MeasuredCosts attribute_costs(const Module& module, const NamedSizes& sizes,
                              const std::vector<KernelTime>& kernels);

/// Throws if the costs are of another model.
void apply_measured_costs(const MeasuredCosts& measured, ModelParts& parts,
                          std::vector<std::string>& warnings);

/// Makes a cut cost more than all the work where it would go through a fused kernel, or pass a tensor of
/// unknown rank. It is then made only if there is no other way.
void discourage_bad_cuts(const Module& module, const NamedSizes& sizes, ModelParts& parts);

}  // namespace skewline
