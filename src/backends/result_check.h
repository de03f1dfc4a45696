#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace skewline {

/// Rewrites and kernels rely on what was inferred, so what another backend returns is held against it.
class ResultCheck {
 public:
  explicit ResultCheck(const Graph& part);

  struct Misfit {
    size_t result;
    std::string found;
    /// With the sizes that these inputs give it.
    std::string expected;
  };

  /// The first result that has another type or shape than was inferred.
  std::optional<Misfit> first_misfit(std::span<const Datum> inputs, std::span<const Datum> results) const;

  /// Throws an Error that names the node if there is one.
  void operator()(std::span<const Datum> inputs, std::span<const Datum> results) const;

 private:
  /// An axis of an input, or of a result. The results are numbered after the inputs.
  struct Place {
    size_t port;
    int axis;
  };
  struct Result {
    Type type;
    std::string producer;
  };
  struct HashOfDim {
    size_t operator()(const Dim& dim) const { return dim.hash(); }
  };

  std::optional<int64_t> size_of(const Dim& dim, std::span<const Datum> inputs,
                                 std::span<const Datum> results) const;

  size_t input_count_;
  std::vector<Result> results_;
  /// Where each size that is not constant first appears.
  std::unordered_map<Dim, Place, HashOfDim> places_;
};

}  // namespace skewline
