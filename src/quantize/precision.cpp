#include "quantize/precision.h"

#include <bit>
#include <numeric>

#include "base/fail.h"

namespace skewline::quantizer {
namespace {

/// Each trial loads a model, so layers are tried in this many groups at most, and on few requests.
constexpr size_t kMostTrials = 32;
constexpr int64_t kTrialRequests = 4;

/// One layer gets more bits.
struct Step {
  size_t layer;
  int bits;
  /// By how much the square of the outputs' error should fall.
  double gain;
};

/// Quantizes each group of neighbouring layers alone, and shares its harm out by the layers' own errors.
std::vector<Step> rank_steps(const std::vector<int>& least, std::span<const double> own_errors,
                             Writer& writer, Judge& judge, int64_t requests,
                             const QuantizeOptions::OnProgress& on_progress) {
  constexpr double kTiny = 1e-30;
  std::vector<size_t> layers;
  for (size_t layer = 0; layer < least.size(); ++layer) {
    if (least[layer] != kFloatBits) layers.push_back(layer);
  }
  const auto power_of = [&](size_t layer) { return own_errors[layer] * own_errors[layer] + kTiny; };
  const size_t trials = std::min(layers.size(), kMostTrials);
  std::vector<Step> steps;
  for (size_t trial = 0; trial < trials; ++trial) {
    if (on_progress) on_progress("Trying layers", static_cast<int64_t>(trial), static_cast<int64_t>(trials));
    const size_t first = layers.size() * trial / trials;
    const auto group = std::span(layers).subspan(first, layers.size() * (trial + 1) / trials - first);
    Precisions alone{std::vector(least.size(), kFloatBits)};
    double total = 0;
    for (const size_t layer : group) {
      alone.bits[layer] = least[layer];
      total += power_of(layer);
    }
    alone.errors = judge.errors_of(writer.write(alone.bits), "", std::min(requests, kTrialRequests));
    for (const size_t layer : group) {
      const double harm = alone.worst_error() * alone.worst_error() * power_of(layer) / total;
      if (least[layer] < 8) steps.push_back({layer, 8, harm});
      steps.push_back({layer, kFloatBits, least[layer] < 8 ? harm * kWidenedError * kWidenedError : harm});
    }
  }
  std::ranges::stable_sort(steps, std::greater(), &Step::gain);
  return steps;
}

}  // namespace

double Precisions::worst_error() const {
  double worst = 0;
  for (const auto& [output, error] : errors) worst = std::max(worst, error);
  return worst;
}

Precisions raise_precisions(const Precisions& least, std::span<const double> own_errors, Writer& writer,
                            Judge& judge, int64_t requests, const QuantizeOptions& options) {
  const std::vector<Step> steps =
      rank_steps(least.bits, own_errors, writer, judge, requests, options.on_progress);
  // Bisection finds how many steps to take. All of them would leave the float model.
  std::optional<Precisions> best;
  double closest = least.worst_error();
  int64_t round = 0;
  for (size_t too_few = 0, enough = steps.size(); enough - too_few > 1; ++round) {
    if (options.on_progress) options.on_progress("Choosing precisions", round, std::bit_width(steps.size()));
    const size_t count = (too_few + enough) / 2;
    Precisions tried{least.bits};
    for (const Step& step : std::span(steps).first(count)) tried.bits[step.layer] = step.bits;
    tried.errors = judge.errors_of(writer.write(tried.bits), "", requests);
    closest = std::min(closest, tried.worst_error());
    const bool holds = tried.worst_error() <= options.max_error;
    (holds ? enough : too_few) = count;
    if (holds) best = std::move(tried);
  }
  if (!best) {
    fail("cannot keep the error within {}: the least that was reached with any layer quantized is {:.3g}",
         options.max_error.value(), closest);
  }
  return *best;
}

Precisions spare_first_layers(const Precisions& least, const std::vector<Layer>& layers,
                              std::span<const double> products, Writer& writer, Judge& judge,
                              int64_t requests) {
  constexpr double kSmallError = 0.02;
  /// Of the weights. The file then grows by three times this at most.
  constexpr double kMostSpared = 0.015;
  const double all_products = std::reduce(products.begin(), products.end());
  int64_t all_weights = 0;
  for (const Layer& layer : layers) all_weights += layer.weight->tensor.size();

  Precisions best = least;
  double best_share = 0;
  Precisions tried = least;
  double share = 0;
  int64_t weights = 0;
  size_t next = 0;
  for (const double most_share : {1.0 / 16, 1.0 / 8, 1.0 / 4}) {
    if (best.worst_error() <= kSmallError || all_products == 0) break;
    const double earlier = share;
    for (; next < layers.size(); ++next) {
      if (products[next] == 0) continue;
      weights += layers[next].weight->tensor.size();
      if (share + products[next] / all_products > most_share ||
          static_cast<double>(weights) > kMostSpared * static_cast<double>(all_weights)) {
        weights -= layers[next].weight->tensor.size();
        break;
      }
      share += products[next] / all_products;
      tried.bits[next] = kFloatBits;
    }
    if (share == earlier) continue;
    tried.errors = judge.errors_of(writer.write(tried.bits), "Measuring", requests);
    if (tried.worst_error() / (1 - share) >= best.worst_error() / (1 - best_share)) continue;
    best = tried;
    best_share = share;
  }
  return best;
}

}  // namespace skewline::quantizer
