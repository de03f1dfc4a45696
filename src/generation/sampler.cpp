#include "generation/sampler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <unordered_set>

#include "backends/cpu/vector/rows.h"
#include "base/fail.h"

namespace skewline::generation {

Sampler::Sampler(Sampling defaults, const GenerationOptions& options, Script script, size_t prompt_length)
    : sampling_{defaults.draws || options.temperature || options.top_k || options.top_p,
                options.temperature.value_or(defaults.temperature), options.top_k.value_or(defaults.top_k),
                options.top_p.value_or(defaults.top_p),
                options.repetition_penalty.value_or(defaults.repetition_penalty)},
      script_(std::move(script)),
      first_free_(prompt_length),
      random_(options.seed ? *options.seed : std::random_device()()) {
  const auto [draws, temperature, top_k, top_p, penalty] = sampling_;
  if (!std::isfinite(temperature) || temperature < 0)
    fail<OptionError>("the temperature must be 0 or more, not {}", temperature);
  if (top_k < 0) fail<OptionError>("top_k must be 0 or more, not {}", top_k);
  if (!(top_p > 0) || top_p > 1) fail<OptionError>("top_p must be above 0 and at most 1, not {}", top_p);
  if (!std::isfinite(penalty) || penalty <= 0)
    fail<OptionError>("the repetition penalty must be above 0, not {}", penalty);
  sampling_.draws = draws && temperature > 0;
  while (script_.forced.contains(first_free_)) ++first_free_;
}

void Sampler::constrain(std::span<float> logits, std::span<const Token> tokens) const {
  const auto is_known = [&](Token token) { return token < std::ssize(logits); };
  if (const auto forced = script_.forced.find(tokens.size()); forced != script_.forced.end()) {
    const std::vector<float> given(logits.begin(), logits.end());
    std::ranges::fill(logits, -INFINITY);
    for (const Token token : forced->second) {
      if (is_known(token)) logits[token] = given[token];
    }
    return;
  }
  const auto suppress = [&](Token token) {
    if (is_known(token)) logits[token] = -INFINITY;
  };
  std::ranges::for_each(script_.suppressed, suppress);
  if (tokens.size() == first_free_) std::ranges::for_each(script_.suppressed_first, suppress);
  if (sampling_.repetition_penalty == 1) return;
  const auto penalty = static_cast<float>(sampling_.repetition_penalty);
  for (const Token token : std::unordered_set(tokens.begin(), tokens.end())) {
    if (is_known(token)) logits[token] *= logits[token] < 0 ? penalty : 1 / penalty;
  }
}

/// They come with the likeliest first, unless none is to be left out.
std::vector<Sampler::Candidate> Sampler::candidates(std::span<const float> logits, float best) const {
  // A million tokens this far below the best have less than a millionth of its probability.
  constexpr double kNegligible = 28;
  const auto is_likelier = [](const Candidate& a, const Candidate& b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
  };
  const int64_t wanted = sampling_.top_k < std::ssize(logits) ? sampling_.top_k : 0;
  auto least = static_cast<float>(std::max<double>(best - kNegligible * sampling_.temperature, -FLT_MAX));
  std::vector<Candidate> kept;
  const auto prune = [&] {
    std::ranges::nth_element(kept, kept.begin() + (wanted - 1), is_likelier);
    kept.resize(wanted);
    least = kept.back().logit;
  };
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < least) continue;
    kept.push_back({logits[token], token});
    if (std::ssize(kept) == 4 * wanted) prune();
  }
  if (wanted > 0 && std::ssize(kept) > wanted) prune();
  if (wanted > 0 || sampling_.top_p < 1) std::ranges::sort(kept, is_likelier);
  return kept;
}

Token Sampler::choose(std::span<float> logits, std::span<const Token> tokens) {
  constrain(logits, tokens);
  const float best = cpu::reduce_row(cpu::Combine::Max, logits.data(), logits.size());
  if (!std::isfinite(best)) fail("the model's logits after {} tokens are not finite", tokens.size());
  if (!sampling_.draws) return std::ranges::find(logits, best) - logits.begin();

  const std::vector<Candidate> kept = candidates(logits, best);
  std::vector<double> sums;
  sums.reserve(kept.size());
  for (double sum = 0; const Candidate& candidate : kept)
    sums.push_back(sum += std::exp((candidate.logit - best) / sampling_.temperature));
  const auto last = std::ranges::lower_bound(sums, sampling_.top_p * sums.back());
  // The library's distributions differ between implementations, and its engine does not.
  const double share = static_cast<double>(random_() >> 11) * 0x1p-53;
  return kept[std::upper_bound(sums.begin(), last, share * *last) - sums.begin()].token;
}

}  // namespace skewline::generation
