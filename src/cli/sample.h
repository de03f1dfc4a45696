#pragma once

#include "base/text.h"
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

/// A line about the sizes that nobody gave. Empty if there are none.
inline std::string note_on_guesses(const std::vector<std::string>& names) {
  if (names.empty()) return {};
  return text("{} guessed: {}. Give --hint NAME=SIZE, or a typical request with --input.\n",
              names.size() == 1 ? "This size was" : "These sizes were", join(names));
}

/// Empty if there is no path.
inline Feed read_sample(const std::string& path, const std::string& model) {
  return path.empty() ? Feed() : read_feed(path, Signature(*load(model).graph).inputs());
}

}  // namespace skewline::cli
