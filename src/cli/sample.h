#pragma once

#include "cli/command.h"
#include "compiler/compile.h"

// The flags with which `plan`, `split` and `pipeline` take a typical request.
namespace skewline::cli {

inline Argument sample_argument(std::string& path) {
  return {"--input", &path, "A typical request, which gives every hint and the sizes that follow from values",
          "FILE"};
}

inline Argument estimate_argument(bool& only_estimates) {
  return {"--estimate", &only_estimates, "Never time the stages, so that every run gives the same cuts"};
}

/// Empty if there is no path.
inline Feed read_sample(const std::string& path, const std::string& model) {
  return path.empty() ? Feed() : read_feed(path, Signature(*load(model).graph).inputs());
}

}  // namespace skewline::cli
