#pragma once

#include "device/device.h"
#include "formats/costs_file.h"
#include "partition/dataflow/chain.h"
#include "partition/model_parts.h"
#include "tools/costs/typical_request.h"

namespace skewline {

/// A tidied model as a dataflow, with the costs of a typical request. Both must outlive it.
class CostedParts {
 public:
  CostedParts(const Module& module, const TypicalRequest& request);

  /// Gives each node its share of the estimated time of the kernel that does its work. A cut then costs more
  /// than all the work where it would go through a kernel, or pass a tensor of unknown rank, so it is made
  /// only if there is no other way.
  void estimate_kernels();

  /// The same, with times from a file. Throws if those are of another model.
  void adopt(const MeasuredCosts& measured, std::vector<std::string>& warnings);

  /// The same as `estimate_kernels`, and if the request is known and that is quick, times the stages here and
  /// corrects the costs. Returns the times of the stages that `balance` then gives, or else nothing.
  std::vector<double> measure_stages(const StageLimits& limits, std::vector<std::string>& warnings);

  ModelParts& parts() { return parts_; }
  /// Where sizes are lost, and what helps. Empty if they are not.
  const std::string& loss() const { return loss_; }

 private:
  void count_work_of_calls();
  void share_out(const std::vector<KernelTime>& kernels);
  void discourage_bad_cuts(const Module& lowered);
  std::vector<double> settle_stages(const StageLimits& limits, const Feed& feed);

  const Module& module_;
  const TypicalRequest& request_;
  CostModel costs_;
  ModelParts parts_;
  std::string loss_;
};

}  // namespace skewline
