#include "skewline/optimize.h"
#include "support.h"

namespace skewline {
namespace {

ModelBytes negated_difference() {
  return {encode_onnx(
      parse_unchecked("g (float[N] a, float[N] b) => (float[N] y) { d = Sub (a, b)  y = Neg (d) }"))};
}

/// Rewrites -(a - b) as `type`(b, a).
OptimizeOptions swapping_into(const std::string& type) {
  const auto rewrite = [type](Rewriter& r) -> std::optional<Operand> {
    const std::optional<Operation> difference = r.producer(r.node().input(0).value(), "Sub");
    if (!difference) return std::nullopt;
    return r.op(type, {difference->input(1).value(), difference->input(0).value()});
  };
  return {.check = true, .rules = {{"swap-difference", "Neg", rewrite}}};
}

TEST(CustomRule, RunsWithTheOthersAndCanBeSkipped) {
  OptimizeOptions options = swapping_into("Sub");
  expect_structure(decode_onnx(optimize(negated_difference(), options).bytes),
                   "g (float[N] a, float[N] b) => (float[N] y) { y = Sub (b, a) }");
  options.skip = {"swap-difference"};
  EXPECT_EQ(decode_onnx(optimize(negated_difference(), options).bytes).graph->nodes().size(), 2);
}

TEST(CustomRule, ItsMistakesAreCaught) {
  expect_error([] { optimize(negated_difference(), swapping_into("Add")); },
               "'y' is the first tensor that differs");
  expect_error([] { optimize(negated_difference(), swapping_into("Relu")); },
               "rule 'swap-difference' at Neg node");
  expect_error([] { optimize(negated_difference(), swapping_into("Subtract")); }, "has no operator Subtract");
}

}  // namespace
}  // namespace skewline
