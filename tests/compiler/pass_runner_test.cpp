#include "compiler/pass_runner.h"

#include <cstdlib>

#include "support.h"

namespace skewline {
namespace {

/// Every test in this program has its passes verified.
const int kIsVerifying = setenv("SKEWLINE_VERIFY_PASSES", "1", 1);

Module two_nodes() { return parse("g (float[2] x) => (float[2] y) { a = Neg(x)  y = Abs(a) }"); }

void read_the_future(Module& module) {
  node_named(module, "a").set_input(0, node_named(module, "y").output());
}

TEST(PassRunner, NamesThePassThatBreaksTheGraph) {
  ASSERT_EQ(kIsVerifying, 0);
  Module module = two_nodes();
  PassRunner run(module);
  run("harmless", [](Module&) {});
  expect_error([&] { run("guilty", read_the_future); }, "the pass 'guilty' broke the graph: Neg node");
}

TEST(PassRunner, BlamesNoPassForAGraphThatCameBroken) {
  Module module = two_nodes();
  read_the_future(module);
  PassRunner run(module);
  EXPECT_NO_THROW(run("innocent", [](Module&) {}));
}

TEST(PassRunner, NamesThePassWithAFaultOfItsOwnButLeavesTheModelsFaultsAlone) {
  Module module = two_nodes();
  PassRunner run(module);
  expect_error([&] { run("careless", [](Module& own) { own.graph->nodes().front()->output(7); }); },
               "the pass 'careless' failed");
  expect_error<ModelError>([&] { run("strict", [](Module&) { throw ModelError("a bad model"); }); },
                           "a bad model");
}

}  // namespace
}  // namespace skewline
