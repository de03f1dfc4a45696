#pragma once

#include <deque>
#include <span>
#include <vector>

#include "backends/cpu/program/listing.h"
#include "backends/cpu/program/spare_buffers.h"

namespace skewline::cpu {

/// A listing for one set of input shapes, on one device: shape arithmetic is done, every step has its sizes,
/// and every activation its place in the arena. Each routine is planned once for each set of operand shapes,
/// so a repeated layer costs little more than its first instance.
class Specialization {
 public:
  /// Throws, naming the node, if the shapes do not fit.
  Specialization(const Listing& listing, std::span<const Datum> inputs, Device& device);

  /// Reusable outputs come from the `spares`, if there are any.
  std::vector<Datum> run(std::span<const Datum> inputs, SpareBuffers* spares = nullptr);

  /// Roughly the memory that keeping this costs.
  size_t footprint() const;
  size_t plan_count() const { return plans_.size(); }

 private:
  class Forms;

  struct Plan {
    /// Empty if there is nothing to do.
    Step step{};
    /// For each result.
    std::vector<int> forms{};
    /// Made only while the device is profiled.
    KernelTime description{};
  };
  struct Call {
    const Listing::Instruction* instruction;
    const Plan* plan;
  };
  struct Result {
    ValueId id;
    DType dtype;
    Sizes sizes;
  };

  const Plan& plan(const Listing::Instruction& instruction, Forms& forms);
  void compute_now(const Listing::Instruction& instruction, Forms& forms);
  void keep(ValueId id, Tensor tensor);
  void plan_memory(const Forms& forms);
  void make_call(const Listing::Instruction& instruction, const Step& step) const;

  const Listing& listing_;
  Device& device_;
  std::deque<Plan> plans_;
  std::vector<Call> calls_;
  /// By value: static results, and during a run also inputs and outputs.
  std::vector<Tensor> tensors_;
  std::vector<Frame::Place> places_;
  std::vector<std::pair<ValueId, size_t>> arena_offsets_;
  /// Values, and the reusable inputs that they are written over.
  std::vector<std::pair<ValueId, ValueId>> loans_;
  std::vector<ValueId> views_;
  size_t arena_size_ = 0;
  size_t static_bytes_ = 0;
  /// Memory that leaves with the outputs, and so is allocated for each request.
  std::vector<Result> escaping_;
  std::vector<Result> outputs_;
};

}  // namespace skewline::cpu
