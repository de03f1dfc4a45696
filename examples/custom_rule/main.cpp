// Simplifies a model with one more rule, that -(a - b) is b - a, and plans the result.

#include <skewline/optimize.h>

#include <iostream>

namespace {

std::optional<skewline::Operand> swap_difference(skewline::Rewriter& rewriter) {
  const auto difference = rewriter.producer(*rewriter.node().input(0), "Sub");
  if (!difference) return std::nullopt;
  return rewriter.op("Sub", {*difference->input(1), *difference->input(0)});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: custom_rule IN.onnx OUT.onnx");
  // With `check`, both models are run, and nothing is written unless they agree.
  skewline::OptimizeReport report = skewline::optimize(
      argv[1], argv[2], {.check = true, .rules = {{"swap-difference", "Neg", swap_difference}}});
  std::cout << "The rule fired " << report.rules["swap-difference"] << " times.\n"
            << skewline::Session(argv[2]).describe();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
