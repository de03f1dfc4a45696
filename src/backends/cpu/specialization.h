#pragma once

#include <span>
#include <vector>

#include "backends/cpu/listing.h"

namespace skewline::cpu {

/// A listing for one set of input shapes: shape arithmetic is done, every step has its sizes, and every
/// activation its place in the arena.
class Specialization {
 public:
  /// Throws, naming the node, if the shapes do not fit.
  Specialization(const Listing& listing, std::span<const Datum> inputs, Device& device);

  std::vector<Datum> run(std::span<const Datum> inputs, Device& device);

  /// Roughly the memory that keeping this costs.
  size_t footprint() const;

 private:
  struct Result {
    Slot slot;
    DType dtype;
    Sizes sizes;
  };

  void infer(const Listing::Instruction& instruction, std::vector<Facts>& facts) const;
  void compute_now(const Listing::Instruction& instruction, std::vector<Facts>& facts, Device& device);
  void keep(Slot slot, Tensor tensor);
  void plan_memory(const std::vector<Facts>& facts);
  void run_timed(const Frame& frame, std::vector<KernelTime>& times) const;

  const Listing& listing_;
  std::vector<std::pair<const Listing::Instruction*, Step>> steps_;
  /// By slot: constants and static results, and during a run also inputs and outputs.
  std::vector<Tensor> tensors_;
  std::vector<Frame::Place> places_;
  std::vector<std::pair<Slot, size_t>> arena_offsets_;
  size_t arena_size_ = 0;
  size_t static_bytes_ = 0;
  /// Memory that leaves with the outputs, and so is allocated for each request.
  std::vector<Result> escaping_;
  std::vector<Result> outputs_;
  /// For each step, its label and its work. Made only while the device is profiled.
  std::vector<KernelTime> descriptions_;
};

}  // namespace skewline::cpu
