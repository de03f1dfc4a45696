#include "schedule/decompose_loop.h"

#include <cmath>

#include "backends/backend.h"
#include "ir/copy.h"
#include "ir/elements.h"
#include "support.h"

namespace skewline {
namespace {

/// It reads its iteration number, swaps two states, passes one straight out, and has a value that skips a
/// stage.
Module sample_loop() {
  Module module = parse(
      R"(g (int64 n, float[24] xs, float u, float v) => (float s, float p, float q, float[?] ys, float[?] zs) {
    s, p, q, ys, zs = Loop (n, , u, u, v) <body = b (int64 i, bool go, float sum, float a, float b) =>
        (bool go, float total, float b, float a, float stored, float a) <float k = {0.75}> {
      loaded = Gather (xs, i)  given = Identity (loaded)
      place = Cast <to = 1> (i)  first = Mul (given, place)  scaled = Mul (sum, k)  total = Add (scaled, first)
      second = Sub (total, b)
      third = Mul (second, first)  handed = Identity (third)  stored = Identity (handed)
    }> })");
  node_named(module, "second").placement.stage = 1;
  for (const char* name : {"third", "handed", "stored"}) node_named(module, name).placement.stage = 2;
  return module;
}

Node& decompose(Module& module, const UnrollModel& model, Pinning pinning = {}) {
  using enum Role::Kind;
  const Roles roles{{&node_named(module, "loaded"), {Io, true}},
                    {&node_named(module, "given"), {CopyToCompute}},
                    {&node_named(module, "handed"), {CopyToIo}},
                    {&node_named(module, "stored"), {Io, true}}};
  decompose_loop(node_named(module, "s"), roles, model, pinning);
  verify_structure(module);
  return node_named(module, "s");
}

TEST(DecomposeLoop, EveryModelKeepsTheResultsForEveryTripCount) {
  Device device({"test"});
  const auto original = compile_for_reference(sample_loop(), device);
  std::vector<float> xs;
  for (int index = 0; index < 24; ++index) xs.push_back(std::sin(static_cast<float>(index + 1)));
  const IoOverlap overlap;
  const Pipelining pipeline(3, true, true);
  for (const UnrollModel* model : std::array<const UnrollModel*, 2>{&overlap, &pipeline}) {
    Module module = sample_loop();
    decompose(module, *model);
    const auto decomposed = compile_for_reference(std::move(module), device);
    for (int64_t trips = 0; trips <= 20; ++trips) {
      const std::vector<Datum> inputs{Tensor::of<int64_t>({}, {trips}), Tensor::of<float>({24}, xs),
                                      Tensor::of<float>({}, {-2}), Tensor::of<float>({}, {3})};
      EXPECT_TRUE(std::ranges::equal(decomposed->run(inputs), original->run(inputs), identical,
                                     &Datum::tensor, &Datum::tensor))
          << trips;
    }
  }
}

TEST(DecomposeLoop, EachRegionIsPinnedOnlyIfAsked) {
  const auto pinned = [](Pinning pinning) {
    Module module = sample_loop();
    const std::vector<Node*> nodes =
        decompose(module, Pipelining(3, true, true), pinning).subgraph("then_branch")->nodes();
    const auto loop = std::ranges::find(nodes, "Loop", &Node::type);
    return std::array{std::ranges::any_of(nodes.begin(), loop, &Node::has_constraints),
                      std::ranges::any_of((*loop)->subgraph("body")->nodes(), &Node::has_constraints),
                      std::ranges::any_of(loop, nodes.end(), &Node::has_constraints)};
  };
  EXPECT_EQ(pinned({true, false, false}), (std::array{true, false, false}));
  EXPECT_EQ(pinned({false, true, false}), (std::array{false, true, false}));
  EXPECT_EQ(pinned({false, false, true}), (std::array{false, false, true}));
}

TEST(DecomposeLoop, AStateThatComesTooLateIsNamed) {
  Module module = sample_loop();
  for (const char* name : {"total", "second"}) node_named(module, name).placement.stage = 2;
  expect_error(
      [&] { decompose(module, Pipelining(3, true, true)); },
      "'total' (stage 2) must come before Mul node with output 'scaled' (stage 0) of the next iteration");
}

}  // namespace
}  // namespace skewline
