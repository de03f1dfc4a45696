#pragma once

#include <span>
#include <vector>

#include "backends/cpu/program/buffer_pool.h"
#include "backends/cpu/program/call_list.h"

namespace skewline::cpu {

/// A sequence for one set of input shapes, on one device: shape arithmetic is done, branches are chosen,
/// every thunk has its sizes, and every activation its place in the arena. Only a routine that the table
/// lacks is planned.
class Specialization {
 public:
  /// Throws, naming the node, if the shapes do not fit. This and `run` throw OverBudget if the device's
  /// budget does not suffice. An input or output from a branch that is not taken is no tensor. The table must
  /// outlive this.
  Specialization(const KernelSequence& sequence, std::span<const Tensor> inputs, PlanTable& table,
                 Device& device);

  /// Reusable outputs come from the `pool`, if there is one.
  std::vector<Tensor> run(std::span<const Tensor> inputs, BufferPool* pool = nullptr);

  /// Roughly the memory that keeping this costs.
  size_t footprint() const;

 private:
  struct Result {
    ValueId id;
    DType dtype;
    Sizes sizes{};
    /// A budget's refusal names this node.
    const Node* producer = nullptr;
    bool is_reusable = false;
  };

  void recall_or_compute(const KernelSequence::Instruction& instruction, Forms& forms, PlanTable& table);
  void compute_now(const KernelSequence::Instruction& instruction, Forms& forms);
  void pass_on_branch(const KernelSequence::Instruction& instruction, Forms& forms, CallList& calls);
  void keep(ValueId id, Tensor tensor);
  void place_values(const Forms& forms, CallList& calls);
  void allocate(BufferPool* pool);
  void expose_only_operands_of(const Call& call) const;
  void make_call(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                 const Thunk& thunk) const;

  const KernelSequence& sequence_;
  Device& device_;
  CallList::Calls calls_;
  MemoryPlan memory_;
  /// By value: static results, and during a run also inputs and outputs. Growing moves none.
  std::deque<Tensor> tensors_;
  std::vector<Frame::Place> places_;
  /// The values that lie in another's memory.
  std::vector<ValueId> views_;
  Result largest_in_arena_{};
  size_t static_bytes_ = 0;
  /// Memory that leaves with the outputs, and so is allocated for each request.
  std::vector<Result> escaping_;
  std::vector<Result> outputs_;
};

}  // namespace skewline::cpu
