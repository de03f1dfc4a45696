#pragma once

#include "formats/device_profile.h"
#include "partition/constant_nodes.h"

namespace skewline {

/// Says what a device accepts of one module.
class DeviceJudge {
 public:
  DeviceJudge(const Module& module, const DeviceProfile& profile) : work_(module), profile_(profile) {}

  static constexpr const char* kOpenShapes = "its shapes are not static";

  /// Why the device cannot run the node. Empty if it can.
  std::string refusal(const Node& node) const;

  /// Whether some operator of the device gives a value like the node's first result, at whatever rank. If
  /// none does, no rewrite helps.
  bool suits_result_of(const Node& node) const;
  /// Whether the device cannot even reshape the value, for its rank.
  bool is_too_deep(const Value& value) const;

  /// The nodes that are not constant work, as they were at first.
  const std::vector<Node*>& nodes() const { return work_.others; }
  /// Whether the value is a constant, or made from constants alone.
  bool is_fixed(const Value* value) const {
    return work_.is_fixed(value) || added_.contains(value->producer());
  }
  /// For a node that was added since, after those that it reads.
  void note(const Node& added);

 private:
  std::vector<Value*> varying_values(const Node& node) const;

  ConstantNodes work_;
  std::unordered_set<const Node*> added_;
  const DeviceProfile& profile_;
};

/// "Conv", or "com.microsoft.Gelu".
std::string qualified_type(const Node& node);

}  // namespace skewline
