#include "device/memory_budget.h"

#include "backends/random_model.h"

namespace skewline {
namespace {

constexpr int64_t kLimit = 1 << 20;
constexpr int64_t kFloats = kLimit / sizeof(float);

struct BudgetTest : testing::Test {
  std::unique_ptr<Program> compile(const std::string& nodes, Device& on) {
    return cpu_backend().compile(parse("g (float[1] x, int64[1] n) => (float[] y) {" + nodes + "}"), on, {});
  }
  static Datum run(Program& program, int64_t count) {
    return program.run(
        std::vector<Datum>{Tensor::of<float>({1}, {-2}), Tensor::of<int64_t>({1}, {count})})[0];
  }

  std::shared_ptr<MemoryBudget> budget = std::make_shared<MemoryBudget>(kLimit);
  Device device{{"test"}, budget};
};

const char* const kInTheArena = "e = Expand (x, n)  y = ReduceMin (e)";
const char* const kInAnOutput = "y = Expand (x, n)";
const char* const kInAStaticValue = "e = ConstantOfShape (n)  m = ReduceMin (e)  y = Add (m, x)";

TEST_F(BudgetTest, RefusesSizesThatComeFromDataAndNamesTheNode) {
  for (const auto& [nodes, culprit] :
       {std::pair{kInTheArena, "Expand"}, {kInAnOutput, "Expand"}, {kInAStaticValue, "ConstantOfShape"}}) {
    const auto program = compile(nodes, device);
    for (const char* fragment : {culprit, "float32[1073741824]", "4.0 GiB are needed"})
      expect_error<OverBudget>([&] { run(*program, 1 << 30); }, fragment);
    EXPECT_EQ(floats_of(run(*program, kFloats / 2))[0], -2);
  }
}

TEST_F(BudgetTest, CountsScratchMemory) {
  const auto program = cpu_backend().compile(
      parse("g (float[n, 2] x) => (float[] y) { y = Softmax <axis = 0> (x) }"), device, {});
  std::mt19937 random(1);
  // The result alone would fit.
  const std::vector<Datum> inputs{random_floats({kFloats * 2 / 5, 2}, random)};
  expect_error<OverBudget>([&] { program->run(inputs); }, "Softmax");
}

TEST_F(BudgetTest, WhatEarlierRequestsLeftOnAnyDeviceRefusesNothing) {
  Device other({"other"}, budget);
  const std::array programs{compile(kInTheArena, device), compile(kInAnOutput, device),
                            compile(kInAStaticValue, other), compile(kInTheArena, other)};
  for (int request = 0; request < 12; ++request)
    EXPECT_EQ(floats_of(run(*programs[request % programs.size()], kFloats * 3 / 4 + request))[0], -2);
}

TEST_F(BudgetTest, AResultIsChargedUntilItIsFreed) {
  const auto program = compile(kInAnOutput, device);
  Datum held = run(*program, kFloats * 3 / 4);
  EXPECT_EQ(budget->used(), kLimit * 3 / 4);
  EXPECT_THROW(run(*program, kFloats / 2), OverBudget);
  held = {};
  EXPECT_EQ(budget->used(), 0U);
}

}  // namespace
}  // namespace skewline
