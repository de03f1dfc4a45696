#pragma once

#include <map>
#include <unordered_set>

#include "backends/cpu/program/kernel_sequence.h"
#include "outline/equivalence.h"

namespace skewline::cpu {

/// A thunk may hold the elements of a constant that decides a shape or where a ScatterND writes, or that is
/// as short as a scalar or a parameter for each axis. Any other is a weight, whatever its type, and is read
/// only through the frame.
inline constexpr int64_t kMostParameters = 8;

/// Numbers the instructions of a graph's regions, so that those of one number differ only in their values and
/// weights.
class Routines {
 public:
  explicit Routines(const Graph& graph);
  Routines(const Routines&) = delete;
  Routines& operator=(const Routines&) = delete;

  int number_of(const KernelSequence::Instruction& instruction);

 private:
  std::unordered_set<const Value*> parameters_;
  Equivalence equivalence_;
  std::map<std::pair<int, std::vector<int>>, int> numbers_;
  int count_ = 0;
};

}  // namespace skewline::cpu
