#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace skewline {

struct Cost {
  double flops = 0;
  /// Read and written.
  double bytes = 0;

  /// On one ordinary core. Only ratios of these mean much.
  double seconds() const;
};

/// Estimates work and sizes, given a value for each named size.
class CostModel {
 public:
  /// For a size that has no name or no value.
  static constexpr int64_t kDefaultSize = 128;

  /// A size that is called "batch@1" is taken to be as large as "batch".
  static constexpr char kAliasMark = '@';

  explicit CostModel(std::map<std::string, int64_t> sizes) : sizes_(std::move(sizes)) {}

  Cost of(const Node& node) const;
  double bytes(const Type& type) const;

 private:
  double estimate(const Dim& dim) const;
  double elements(const Type& type) const;
  double flops(const Node& node) const;

  std::map<std::string, int64_t> sizes_;
};

}  // namespace skewline
