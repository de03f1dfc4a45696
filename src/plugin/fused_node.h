#pragma once

#include <mutex>

#include "backends/backend.h"
#include "plugin/claims.h"
#include "plugin/host.h"

namespace skewline::plugin {

/// What all fused nodes of one of the host's sessions share.
struct Workshop {
  explicit Workshop(int threads) : device({"cpu", threads}) {}

  /// A device runs one program at a time.
  std::mutex mutex;
  Device device;
  WeightStore weights;
  /// Whether the host has kernels of its own to run, which then need the cores.
  bool shares_cores = false;
};

/// A claim, as the kernel that the host calls in its place.
class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(const Host& host, const OrtNode* node, Claim claim, std::shared_ptr<Workshop> workshop);

 private:
  struct Variant {
    std::vector<Type> inputs;
    std::unique_ptr<Program> program;
  };

  void add_variant(std::vector<Type> inputs, Module lowered);
  Program& program_for(std::span<const Datum> inputs);
  void compute(OrtKernelContext* context);

  Host host_;
  std::shared_ptr<Workshop> workshop_;
  Module source_;
  /// For each input of the source, its place among the node's; and for each output of the node, its place
  /// among the source's.
  std::vector<size_t> input_places_;
  std::vector<size_t> output_places_;
  /// The host does not check that sizes of one name are equal, on which the first relies.
  std::vector<Variant> variants_;
};

}  // namespace skewline::plugin
