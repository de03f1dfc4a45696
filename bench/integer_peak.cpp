// Prints how fast each integer microkernel multiplies on one core, and its share of the peak: the rate of the
// processor's multiply-adds of bytes on registers alone. Without VNNI those are the three instructions that
// saturate, so sums in 16 bits can pass that peak.

#include <fmt/format.h>

#include <cmath>
#include <random>

#include "backends/cpu/quantized/product/integer_product.h"
#include "backends/cpu/vector/targets.h"
#include "timing.h"

namespace {

using namespace skewline;
using namespace skewline::cpu;

// A projection of BERT, with its epilogue.
constexpr int64_t kRows = 128;
constexpr int64_t kDepth = 768;
constexpr int64_t kColumns = 768;
constexpr int64_t kProducts = kRows * kDepth * kColumns;
constexpr int kRounds = 31;

struct Weights {
  const char* name;
  double spread;
};

/// The spreads are those of published models.
constexpr std::array<Weights, 4> kWeights{
    {{"one scale for all", 6}, {"7 bits by channel", 19}, {"8 bits by channel", 38}, {"worst case", 1000}}};

void measure(const IntegerMicrokernel& kernel, const Weights& kind, Device& device) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal(0, kind.spread);
  std::vector<int8_t> weights(kDepth * kColumns);
  for (int8_t& weight : weights)
    weight = static_cast<int8_t>(std::clamp(std::round(normal(random)), -127.0, 127.0));
  std::vector<uint8_t> codes(kRows * kDepth);
  for (uint8_t& code : codes) code = static_cast<uint8_t>(random());

  const IntegerMatrix matrix({.columns = kColumns, .channels = kDepth, .has_columns_last = true}, kernel);
  const Buffer packed(matrix.byte_size());
  matrix.pack(reinterpret_cast<const std::byte*>(weights.data()), DType::Int8, packed.data(), nullptr);
  const Buffer result(kRows * kColumns * sizeof(float));
  const float scale = 0.01F;
  const IntegerEpilogue epilogue{
      .weight_scales = {&scale, true}, .result = result.data(), .columns = kColumns};

  std::vector<double> seconds;
  std::vector<double> shares;
  for (int round = 0; round < kRounds; ++round) {
    const double peak = bench::seconds_of([&] { kernel.spin(kProducts); });
    seconds.push_back(bench::seconds_of(
        [&] { multiply_dense(codes.data(), 0, kRows, matrix, packed.data(), epilogue, {device}); }));
    shares.push_back(peak / seconds.back());
  }
  fmt::print("{:14}{:20}{:12.1f}{:14.0f}%\n", kernel.name, kind.name,
             kProducts / bench::median(seconds) / 1e9, 100 * bench::median(shares));
}

}  // namespace

int main() {
  Device device({"cpu:0", 1});
  fmt::print("{:14}{:20}{:>12}{:>15}\n", "microkernel", "weights", "G mul-add/s", "of the peak");
  for (const std::string& target : vector_targets()) {
    force_vector_target(target);
    for (const IntegerMicrokernel* kernel : integer_microkernels()) {
      for (const Weights& kind : kWeights) {
        // Only pairs depend on the weights.
        if (kernel->adds_pairs() || kind.spread == kWeights[2].spread) measure(*kernel, kind, device);
      }
    }
  }
}
