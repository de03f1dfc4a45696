#pragma once

#include <vector>

#include "backends/cpu/kernel.h"

namespace skewline::cpu {

/// A graph as a list of loaded kernels over numbered values: all that does not depend on input shapes.
struct Listing {
  struct Instruction {
    const Node* node;
    std::vector<Node*> members;
    /// Empty for a view.
    Kernel kernel{};
    bool works_in_place = false;
    /// Its results follow from the input shapes, so it runs once for each set of those, not for each request.
    bool is_static = false;
    /// The values whose elements it reads.
    std::vector<Slot> reads{};
    std::vector<Slot> writes{};
  };

  /// Packs the weights. The graph must outlive the listing.
  Listing(const Graph& graph, Device& device);

  SlotMap slots;
  /// By slot. Set for constants only.
  std::vector<Facts> constants;
  /// By slot: the value whose memory it uses, which is another for a view.
  std::vector<Slot> homes;
  std::vector<Instruction> instructions;
  /// The inputs are the first slots. For each, whether its elements decide a shape.
  std::vector<bool> is_deciding;
  std::vector<Slot> outputs;

 private:
  Slot number(const Value* value);
  void add_instruction(Node& node, Device& device);
  void find_static_instructions();
};

}  // namespace skewline::cpu
