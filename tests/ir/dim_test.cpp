#include "ir/dim.h"

#include <cmath>
#include <random>

#include "support.h"

namespace skewline {
namespace {

const Dim kB = Dim::named("b");
const Dim kS = Dim::named("s");

TEST(Dim, EqualExpressionsCompareEqual) {
  EXPECT_EQ((kB + 2) * (kS - 1), kS * kB + 2 * kS - kB - 2);
  EXPECT_EQ(Dim::divide_exactly(kB * kS * 768, kS * 64), kB * 12);
  EXPECT_EQ(Dim::floor_divide(kS * 4 + 3, 2), kS * 2 + 1);
  EXPECT_EQ(Dim::broadcast(Dim::min(kS, 512), kS), kS);
  EXPECT_EQ((kB * 3 + 1).to_string(), "3*b + 1");
}

TEST(Dim, ClaimsNothingThatItCannotProve) {
  EXPECT_NE(kB, kS);
  EXPECT_FALSE(kB.differs_from(kS));
  EXPECT_FALSE(kB.at_least(1));
  EXPECT_NE(Dim::anonymous(), Dim::anonymous());
  EXPECT_NE(Dim::broadcast(kB, kS), kB);
  EXPECT_FALSE(Dim::divide_exactly(kB * 3, 2));
  EXPECT_TRUE((Dim(INT64_MAX) + 1).is_unknown());
  EXPECT_TRUE((kB * INT64_MAX * 2).is_unknown());
}

struct Sample {
  Dim dim;
  int64_t value;
};

Sample combine(const Sample& x, const Sample& y, std::mt19937& random) {
  const auto divisor = static_cast<int64_t>(random() % 4 + 1);
  switch (random() % 5) {
    case 0:
      return {x.dim + y.dim, x.value + y.value};
    case 1:
      return {x.dim - y.dim, x.value - y.value};
    case 2:
      return {x.dim * y.dim, x.value * y.value};
    case 3:
      return {Dim::min(x.dim, y.dim), std::min(x.value, y.value)};
    default:
      return {Dim::floor_divide(x.dim, divisor),
              std::lround(std::floor(static_cast<double>(x.value) / static_cast<double>(divisor)))};
  }
}

TEST(Dim, AgreesWithIntegerArithmetic) {
  std::mt19937 random(1);
  int checked = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const auto b = static_cast<int64_t>(random() % 6);
    const auto s = static_cast<int64_t>(random() % 9);
    std::vector<Sample> samples{{kB, b}, {kS, s}, {3, 3}, {-2, -2}};
    for (int step = 0; step < 4; ++step) {
      const Sample other = samples[random() % samples.size()];
      const Sample made = combine(samples[random() % samples.size()], other, random);
      if (made.dim.is_unknown()) continue;
      ASSERT_EQ(made.dim.estimate(
                    [&](const std::string& name) { return static_cast<double>(name == "b" ? b : s); }),
                made.value)
          << made.dim.to_string();
      ASSERT_TRUE(!made.dim.at_least(other.dim) || made.value >= other.value) << made.dim.to_string();
      samples.push_back(made);
      ++checked;
    }
  }
  EXPECT_GT(checked, 6000);
}

}  // namespace
}  // namespace skewline
