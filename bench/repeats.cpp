// How the repeat finder scales, from the sequence to the pruned matches.

#include "outline/repeats.h"

#include <fmt/format.h>

#include <functional>
#include <random>

#include "outline/selection.h"
#include "timing.h"

namespace skewline::bench {
namespace {

Sequence without_edges(int size, const std::function<int(int)>& id_at) {
  Sequence sequence;
  for (int node = 0; node < size; ++node) sequence.add_node(id_at(node), 10, {}, {});
  return sequence;
}

/// Layers with weights of their own, residual edges, and one mask that all of them read.
Sequence transformer(int size) {
  enum Id : uint8_t { kMatMul, kAdd, kView, kSoftmax, kNorm, kGelu };
  Sequence sequence;
  const auto weight = [&] { return sequence.add_tensor(1e6); };
  const auto node = [&](Id id, const std::vector<int>& inputs) {
    const int output = sequence.add_tensor(1e5);
    sequence.add_node(id, id == kMatMul || id == kNorm ? 1000 : 0.1, inputs, std::array{output});
    return output;
  };
  const auto linear = [&](int x) { return node(kAdd, {node(kMatMul, {x, weight()}), weight()}); };
  const auto heads = [&](int x) { return node(kView, {linear(x)}); };
  const int mask = sequence.add_tensor(1e4);
  for (int x = sequence.add_tensor(1e5); sequence.size() < size;) {
    const int scores = node(kSoftmax, {node(kAdd, {node(kMatMul, {heads(x), heads(x)}), mask})});
    x = node(kNorm, {node(kAdd, {linear(node(kView, {node(kMatMul, {scores, heads(x)})})), x}), weight()});
    x = node(kNorm, {node(kAdd, {linear(node(kGelu, {linear(x)})), x}), weight()});
  }
  return sequence;
}

void compare_sizes(const char* name, const std::function<Sequence(int)>& make) {
  constexpr int kRounds = 5;
  const Sequence few = make(100'000);
  const Sequence many = make(1'000'000);
  for (const Preference preference : {Preference::MostRepeated, Preference::Largest}) {
    size_t found = 0;
    const auto time = [&](const Sequence& sequence) {
      return seconds_of([&] {
        auto matches = apply_threshold(sequence, find_repeats(sequence, preference), -1, preference);
        found = prune(sequence, std::move(matches), score_by_value, -1, preference).size();
      });
    };
    std::vector<double> times, ratios;
    for (int round = 0; round < kRounds; ++round) {
      const double short_time = time(few);
      ratios.push_back(times.emplace_back(time(many)) / short_time);
    }
    fmt::print("{:<12} {:<14} 1,000,000 nodes in {:.2f} s, {:.1f} times as long as 100,000; {} matches\n",
               name, preference == Preference::Largest ? "largest" : "most repeated", median(times),
               median(ratios), found);
  }
}

}  // namespace
}  // namespace skewline::bench

int main() {
  using namespace skewline::bench;
  std::mt19937 random(0);
  compare_sizes("one id", [](int size) { return without_edges(size, [](int) { return 0; }); });
  compare_sizes("period 37",
                [](int size) { return without_edges(size, [](int node) { return node % 37; }); });
  compare_sizes("random of 3", [&](int size) {
    return without_edges(size, [&](int) { return static_cast<int>(random() % 3); });
  });
  compare_sizes("transformer", transformer);
}
