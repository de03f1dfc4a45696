#pragma once

#include <vector>

#include "outline/scores.h"

// Which of the matches that were found are worth a function. Each of these takes and returns matches that
// nest, with the outer ones first.
namespace skewline {

/// Keeps a match if its value, less that of the kept matches inside it, is above the threshold.
std::vector<Repeat> apply_threshold(const Sequence& sequence, std::vector<Repeat> matches, double threshold,
                                    Preference preference);

/// Trims each match to its part of the best score that cuts no inner match. Keeps it if it is above the
/// threshold: by its value, or where repeats count, by its score in all windows.
std::vector<Repeat> prune(const Sequence& sequence, std::vector<Repeat> matches, const ScoreWindows& score,
                          double threshold, Preference preference);

/// Keeps the matches whose calls and body together are fewer nodes than they replace.
std::vector<Repeat> keep_shortening(const Sequence& sequence, std::vector<Repeat> matches);

}  // namespace skewline
