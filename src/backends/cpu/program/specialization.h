#pragma once

#include <deque>
#include <span>
#include <vector>

#include "backends/cpu/program/buffer_pool.h"
#include "backends/cpu/program/kernel_sequence.h"

namespace skewline::cpu {

/// A sequence for one set of input shapes, on one device: shape arithmetic is done, branches are chosen,
/// every thunk has its sizes, and every activation its place in the arena. Each routine is planned once for
/// each set of operand shapes, so a repeated layer costs little more than its first instance.
class Specialization {
 public:
  /// Throws, naming the node, if the shapes do not fit. This and `run` throw OverBudget if the device's
  /// budget does not suffice. An input or output from a branch that is not taken is no tensor.
  Specialization(const KernelSequence& sequence, std::span<const Tensor> inputs, Device& device);

  /// Reusable outputs come from the `pool`, if there is one.
  std::vector<Tensor> run(std::span<const Tensor> inputs, BufferPool* pool = nullptr);

  /// Roughly the memory that keeping this costs.
  size_t footprint() const;
  size_t thunk_count() const { return thunks_.size(); }

 private:
  class Forms;

  struct SharedThunk {
    /// Empty if there is nothing to do.
    Thunk thunk{};
    /// For each result.
    std::vector<int> forms{};
    /// Made only while the device is profiled.
    KernelTime description{};
  };
  struct Call {
    const KernelSequence::Instruction* instruction;
    const SharedThunk* shared;
  };
  struct Result {
    ValueId id;
    DType dtype;
    Sizes sizes{};
    /// A budget's refusal names this node.
    const Node* producer = nullptr;
    bool is_reusable = false;
  };
  struct ArenaSlice {
    ValueId id;
    size_t offset;
    size_t bytes;
  };

  const SharedThunk& plan(const KernelSequence::Instruction& instruction, Forms& forms);
  void compute_now(const KernelSequence::Instruction& instruction, Forms& forms);
  void pass_on_branch(const KernelSequence::Instruction& instruction, Forms& forms);
  void share_memory(ValueId view, ValueId source);
  void keep(ValueId id, Tensor tensor);
  void order_calls(const Forms& forms);
  void plan_memory(const Forms& forms);
  void allocate(BufferPool* pool);
  void expose_only_operands_of(const KernelSequence::Instruction& instruction) const;
  void make_call(const KernelSequence::Instruction& instruction, const Thunk& thunk) const;

  const KernelSequence& sequence_;
  Device& device_;
  std::deque<SharedThunk> thunks_;
  std::vector<Call> calls_;
  /// By value: static results, and during a run also inputs and outputs.
  std::vector<Tensor> tensors_;
  std::vector<Frame::Place> places_;
  /// By value: the one whose memory it uses, which is another for a view.
  std::vector<ValueId> homes_;
  std::vector<ArenaSlice> arena_slices_;
  /// Values, and the reusable inputs that they are written over.
  std::vector<std::pair<ValueId, ValueId>> donations_;
  std::vector<ValueId> views_;
  size_t arena_size_ = 0;
  Result largest_in_arena_{};
  size_t static_bytes_ = 0;
  /// Memory that leaves with the outputs, and so is allocated for each request.
  std::vector<Result> escaping_;
  std::vector<Result> outputs_;
};

}  // namespace skewline::cpu
