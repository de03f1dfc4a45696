#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "device/device.h"
#include "ops/op_info.h"

// Some nodes learn the sizes of their results only as they compute them, or have new ones in each request.
// They allocate those themselves, and run between two regions.
namespace skewline::cpu {

struct DynamicKernel {
  std::string_view type;
  bool (*accepts)(const Node& node);
  /// An omitted input is no tensor, and a result that is not used need not be one. Nothing has checked the
  /// shapes of the inputs.
  std::vector<Tensor> (*run)(const Node& node, std::span<const Tensor> inputs, Device& device);
  std::string_view domain{};
};

/// The facts of a node's inputs: their shapes, and the elements of those that decide a shape.
class TensorOperands {
 public:
  TensorOperands(const Node& node, std::span<const Tensor> inputs);
  TensorOperands(const TensorOperands&) = delete;

  OpView view() const { return {node_, given_}; }

 private:
  const Node& node_;
  std::vector<Facts> facts_;
  std::vector<const Facts*> given_;
};

/// Throws if the inputs do not fit.
std::vector<Facts> infer_from_tensors(const Node& node, std::span<const Tensor> inputs);

std::vector<DynamicKernel> all_dynamic_kernels();

/// Null if none accepts the node.
const DynamicKernel* find_dynamic_kernel(const Node& node);

/// For a Slice at a place that is data, such as a loop's counter, where a plan would seldom be used twice.
const DynamicKernel& unplanned_slice();

inline bool is_loop(const Node& node) { return node.is("Loop") || node.is("Scan"); }
inline bool is_dynamic(const Node& node) { return is_loop(node) || find_dynamic_kernel(node) != nullptr; }

}  // namespace skewline::cpu
