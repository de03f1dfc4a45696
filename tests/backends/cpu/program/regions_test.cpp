#include "backends/cpu/program/regions.h"

#include "backends/cpu/program/subprogram.h"
#include "backends/random_model.h"
#include "base/text.h"

namespace skewline {
namespace {

std::string regions_of(const std::string& graph) {
  const Module module = parse(graph);
  const auto show = [](const cpu::Region& region) { return join(region.nodes, &Node::type, " "); };
  return join(cpu::cut_into_regions(*module.graph), show, " | ");
}

TEST(Regions, AnIfOnAShapeCutsNothingAndOneOnDataCutsOnce) {
  const std::string rest = R"(
    c = Less (n, two)
    b = If <then_branch = t () => (float[] p) { p = Neg (x) }, else_branch = e () => (float[] q) { q = Abs (x) }> (c)
    y = Exp (b) })";
  const std::string start = "g (float[k] x) => (float[] y) <int64 two = {2}> {";
  EXPECT_EQ(regions_of(start + "n = Size (x)" + rest), "Size Less Neg Abs If Exp");
  EXPECT_EQ(regions_of(start + "n = ArgMax (x)" + rest), "ArgMax Less | Neg Abs If Exp");
}

TEST(Regions, ASliceAtANewPlacePlansNothing) {
  const Module module = parse(R"(
    g (float[9] x, int64[1] start) => (float[] y) <int64[1] two = {2}> {
      a = Neg (x)  end = Add (start, two)  s = Slice (a, start, end)  b = Abs (s)  y = Mul (b, s)
    })");
  Device device({"test"});
  cpu::Subprogram program(*module.graph, {}, device.pool());
  cpu::SpecializationCache cache(device);
  const Tensor x = Tensor::of<float>({9}, {0, 1, 2, 3, 4, 5, 6, 7, 8});
  for (const int64_t start : {1, 3, 5, 3}) {
    const auto first = static_cast<float>(start);
    EXPECT_EQ(floats_of(program.run({x, Tensor::of<int64_t>({1}, {start})}, cache)[0]),
              (std::vector{-first * first, -(first + 1) * (first + 1)}));
  }
  // One before the slice, and one after it.
  EXPECT_EQ(cache.size(), 2U);
}

TEST(Regions, WhatComesAfterTheLastVaryingSizeIsPlannedOnce) {
  EXPECT_EQ(regions_of(R"(
    g (float[n] x, bool[n] wanted) => (float[] y) {
      found = NonZero (wanted)  at = Transpose (found)  some = GatherND (x, at)  e = Exp (some)
      all = ScatterND (x, at, e)  a = Abs (all)  y = Softmax (a)
    })"),
            "NonZero | Transpose GatherND Exp ScatterND | Abs Softmax");
}

TEST(Regions, ALoopInABranchGathersRowsWithinTheBudget) {
  Device device({"test"}, std::make_shared<MemoryBudget>(1 << 16));
  const auto program = cpu_backend().compile(lowered_for_cpu(parse(R"(
    g (float[3] x, int64 n, bool c) => (float[] y) {
      y = If (c) <then_branch = t () => (float[] rows) {
        last, rows = Loop (n, c, x) <body = b (int64 i, bool on, float[3] s) => (bool more, float[3] next, float[3] row) {
          more = Less (i, n)  next = Add (s, x)  row = Neg (next)
        }>
      }, else_branch = e () => (float[] q) { q = Abs (x) }>
    })")),
                                             device, {});
  const auto run = [&](int64_t trips, bool loops) {
    return floats_of(
        program->run(std::vector<Datum>{Tensor::of<float>({3}, {1, -2, 3}), Tensor::of<int64_t>({}, {trips}),
                                        Tensor::of<bool>({}, {loops})})[0]);
  };
  expect_error<OverBudget>([&] { run(100'000, true); }, "Loop");
  EXPECT_EQ(run(3, true), (std::vector<float>{-2, 4, -6, -3, 6, -9, -4, 8, -12}));
  EXPECT_EQ(run(3, false), (std::vector<float>{1, 2, 3}));
}

}  // namespace
}  // namespace skewline
