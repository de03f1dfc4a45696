#pragma once

#include <random>
#include <span>
#include <vector>

#include "generation/model_folder.h"

namespace skewline::generation {

/// Chooses the tokens of one sequence.
class Sampler {
 public:
  /// Throws an OptionError if an option is out of range.
  Sampler(Sampling defaults, const GenerationOptions& options, Script script, size_t prompt_length);

  /// Gives the token that follows `tokens`, and may change the logits. Throws if those are not numbers.
  Token choose(std::span<float> logits, std::span<const Token> tokens);

 private:
  struct Candidate {
    float logit;
    Token token;
  };

  void constrain(std::span<float> logits, std::span<const Token> tokens) const;
  std::vector<Candidate> candidates(std::span<const float> logits, float best) const;

  Sampling sampling_;
  Script script_;
  size_t first_free_;
  std::mt19937_64 random_;
};

}  // namespace skewline::generation
