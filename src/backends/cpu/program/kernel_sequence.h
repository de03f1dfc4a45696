#pragma once

#include <vector>

#include "backends/cpu/kernels/kernel.h"

namespace skewline::cpu {

/// A graph as a list of loaded kernels over numbered values: all that depends on neither the input shapes nor
/// the device.
struct KernelSequence {
  struct Instruction {
    const Node* node;
    std::vector<Node*> members;
    /// A kernel may add to them as it meets new shapes.
    mutable KernelWeights weights;
    /// Empty for a view.
    Kernel kernel{};
    bool works_in_place = false;
    /// Its results follow from the input shapes, so it runs once for each set of those, not for each request.
    bool is_static = false;
    /// Instructions of one routine differ only in their values and weights, so one's plan serves them all.
    int routine = 0;
    /// The slots that its kernel knows values by. Those of the members' inner results come last.
    SlotMap slots{};
    /// By slot, for all but the inner results.
    std::vector<ValueId> values{};
    /// The values whose elements it reads.
    std::vector<ValueId> reads{};
    std::vector<ValueId> writes{};
  };

  /// Packs the weights that the store lacks. The graph must outlive the sequence.
  KernelSequence(const Graph& graph, WeightStore store, ThreadPool& pool);
  KernelSequence(const KernelSequence&) = delete;
  KernelSequence& operator=(const KernelSequence&) = delete;

  /// By value. Null unless it is a constant.
  std::vector<const Facts*> constants;
  /// By value: the one whose memory it uses, which is another for a view.
  std::vector<ValueId> homes;
  std::vector<Instruction> instructions;
  /// The inputs are the first values. For each, whether its elements decide a shape.
  std::vector<bool> is_deciding;
  std::vector<ValueId> outputs;
  /// By value: whether it is the memory of a reusable input or output.
  std::vector<bool> is_reusable;

 private:
  ValueId number(const Value* value);
  void add_instruction(Node& node, ThreadPool& pool);
  void find_static_instructions();
  void find_routines();

  WeightStore store_;
  std::unordered_map<const Value*, ValueId> ids_;
};

}  // namespace skewline::cpu
