#pragma once

#include <optional>
#include <set>

#include "base/function_ref.h"
#include "compiler/signature.h"
#include "ir/module.h"

namespace skewline {

using NamedResults = std::vector<std::pair<std::string, Datum>>;

/// Whether the model takes a stack of requests, as those do that `pipeline` writes.
bool is_exported_pipeline(const Module& module);

/// Makes inputs for an exported pipeline, and finds from its model what it should give for them.
class RequestStack {
 public:
  explicit RequestStack(const Module& pipeline);

  /// So many requests fill the pipeline, go round its loop, and drain it.
  int64_t filling_count() const { return stages_ + kSpareRequests; }

  struct Case {
    Feed inputs;
    NamedResults outputs;
  };
  /// The first request is `feed`, and the others are variations of it. Throws if `run_model` refuses `feed`.
  Case make_case(const Feed& feed, int64_t count, FunctionRef<NamedResults(const Feed&)> run_model) const;

 private:
  static constexpr int64_t kSpareRequests = 4;

  Feed varied(Feed feed, int64_t shift) const;
  bool can_follow(const NamedResults& results, const NamedResults& first) const;

  int64_t stages_ = 0;
  /// The input that each carried output becomes.
  std::map<std::string, std::string> carries_;
  std::set<std::string> stacked_inputs_;
};

}  // namespace skewline
