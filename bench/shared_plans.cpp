// What planning each repeated kernel once saves, beside planning every instance. Takes a model with `seq`.

#include <fmt/format.h>

#include "backends/cpu/program/regions.h"
#include "backends/cpu/program/routines.h"
#include "backends/cpu/program/specialization.h"
#include "compiler/compile.h"
#include "timing.h"
#include "tools/sample_inputs.h"

namespace skewline::bench {
namespace {

struct Times {
  double start = 0;
  double new_shape = 0;
  double run = 0;
};

Times measure(const char* path, bool shares_plans) {
  constexpr int kShapes = 20;
  Device device({"bench", 1});
  Times times;
  std::optional<Prepared> prepared;
  Module lowered;
  cpu::Region region{};
  std::optional<cpu::KernelSequence> sequence;
  cpu::PlanTable table;
  const auto inputs_of = [&](int64_t length) {
    const Signature& signature = prepared->signature;
    const Feed feed = sample_inputs(signature, signature.typical_sizes({{"seq", length}}), 0);
    std::vector<Tensor> tensors;
    for (const Value* input : region.inputs) tensors.push_back(feed.at(input->name).tensor());
    return tensors;
  };
  times.start = seconds_of([&] {
    prepared = prepare(path);
    lowered = compile(prepared->module, BackendChoice::Native, CostModel({}));
    region = cpu::cut_into_regions(*lowered.graph).front();
    cpu::Routines routines(*lowered.graph);
    sequence.emplace(region, routines, WeightStore(), device.pool());
    for (int index = 0; !shares_plans && index < std::ssize(sequence->instructions); ++index)
      sequence->instructions[index].routine = index;
    cpu::Specialization(*sequence, inputs_of(kShapes), table, device).run(inputs_of(kShapes));
  });
  for (int length = 1; length < kShapes; ++length) {
    const std::vector<Tensor> inputs = inputs_of(length);
    std::optional<cpu::Specialization> specialization;
    times.new_shape +=
        seconds_of([&] { specialization.emplace(*sequence, inputs, table, device); }) / (kShapes - 1);
    times.run += seconds_of([&] { specialization->run(inputs); }) / (kShapes - 1);
  }
  return times;
}

void compare(const char* path) {
  constexpr int kRounds = 9;
  std::vector<std::pair<Times, Times>> rounds;
  for (int round = 0; round < kRounds; ++round)
    rounds.emplace_back(measure(path, true), measure(path, false));
  for (const auto& [name, field] : {std::pair{"first result", &Times::start},
                                    {"a new shape", &Times::new_shape},
                                    {"a request", &Times::run}}) {
    std::vector<double> times, ratios;
    for (const auto& [shared, apart] : rounds)
      ratios.push_back(apart.*field / times.emplace_back(shared.*field));
    fmt::print("{:<13} {:8.2f} ms, {:.2f} times as fast as with a plan for each instance\n", name,
               median(times) * 1e3, median(ratios));
  }
}

}  // namespace
}  // namespace skewline::bench

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: bench_shared_plans MODEL");
  skewline::bench::compare(argv[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
