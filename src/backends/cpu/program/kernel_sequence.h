#pragma once

#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/program/regions.h"

namespace skewline::cpu {

class Routines;

/// A smaller piece of a Concat costs little to copy. In the result, it would bring much memory to life early.
inline bool is_worth_placing(int64_t piece, int64_t whole) { return piece >= divide_up<int64_t>(whole, 5); }

/// A region as a list of loaded kernels over numbered values: all that depends on neither the input shapes
/// nor the device.
struct KernelSequence {
  struct Instruction {
    const Node* node;
    std::vector<Node*> members;
    /// A kernel may add to them as it meets new shapes.
    mutable KernelWeights weights;
    /// Empty for a view, and for an If.
    Kernel kernel{};
    bool works_in_place = false;
    /// It runs for each request, even if all that it reads is known beforehand.
    bool is_random = false;
    /// It is left out unless each of these conditions, from the first on, is as given.
    std::vector<std::pair<ValueId, bool>> guards{};
    /// For an If: whether it passes on the first half of what it reads, or the second.
    std::optional<ValueId> condition{};
    /// Instructions of one routine differ only in their values and weights, so one's plan serves them all.
    int routine = 0;
    /// Where a Concat joins its result to others along the last axis, the width of all of them.
    int64_t pitch = 0;
    /// Its operands as the members know them.
    std::vector<Value*> parameters{};
    /// The slots that its kernel knows values by. Those of the members' inner results come last.
    SlotMap slots{};
    /// By slot, for all but the inner results.
    std::vector<ValueId> values{};
    /// The values whose elements it reads.
    std::vector<ValueId> reads{};
    std::vector<ValueId> writes{};
  };

  /// Packs the weights that the store lacks. The graph must outlive the sequence.
  KernelSequence(const Region& region, Routines& routines, WeightStore store, ThreadPool& pool);
  KernelSequence(const KernelSequence&) = delete;
  KernelSequence& operator=(const KernelSequence&) = delete;

  const Graph& graph;
  /// By value. Null unless it is a constant.
  std::vector<const Facts*> constants;
  std::vector<Instruction> instructions;
  /// The inputs are the first values. For each, whether its elements decide a shape or a branch.
  std::vector<bool> is_deciding;
  std::vector<ValueId> outputs;
  /// By value: whether it is a reusable input or output.
  std::vector<bool> is_reusable;

 private:
  ValueId number(const Value* value);
  void add_instruction(Node& node, ThreadPool& pool);
  void find_deciding_inputs();
  void find_pitches();

  WeightStore store_;
  std::unordered_map<const Value*, ValueId> ids_;
};

}  // namespace skewline::cpu
