#include <chrono>
#include <cmath>

#include "base/table.h"
#include "base/text.h"
#include "cli/command.h"
#include "compiler/compile.h"
#include "formats/json_file.h"
#include "session/internals.h"
#include "tools/costs/kernel_shares.h"
#include "tools/costs/typical_request.h"
#include "tools/sample_inputs.h"

namespace skewline::cli {
namespace {

constexpr size_t kLeastRuns = 5;

struct BenchFlags {
  std::string model;
  std::string input;
  std::string costs;
  double seconds = 1;
  bool json = false;
  bool kernels = false;
  SessionFlags session;
};

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  bool wants_more(size_t runs, double duration) const { return runs < kLeastRuns || seconds() < duration; }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

double quantile(std::vector<double> samples, double fraction) {
  std::ranges::sort(samples);
  return samples[static_cast<size_t>(fraction * static_cast<double>(samples.size()))];
}

std::vector<double> measure_latencies(Session& session, const Feed& feed, double duration) {
  std::vector<double> latencies;
  for (const Stopwatch all; all.wants_more(latencies.size(), duration);) {
    const Stopwatch one;
    session.run(feed);
    latencies.push_back(one.seconds());
  }
  return latencies;
}

double measure_throughput(Session& session, const Feed& feed, double duration) {
  const Stopwatch all;
  size_t sent = 0;
  session.map([&] { return all.wants_more(sent, duration) ? (++sent, std::optional(feed)) : std::nullopt; },
              [](const Results&) {});
  return static_cast<double>(sent) / all.seconds();
}

struct KernelTotal {
  KernelTime sum;
  int calls = 0;
};

/// Each with its median time.
std::vector<KernelTime> measure_kernels(Session& session, const Feed& feed, double duration) {
  std::vector<KernelTime> kernels = SessionInternals::profile(session, feed);
  std::vector<std::vector<double>> samples(kernels.size());
  const Stopwatch all;
  for (size_t runs = 0; all.wants_more(runs, duration); ++runs) {
    const std::vector<KernelTime> times = SessionInternals::profile(session, feed);
    for (size_t index = 0; index < kernels.size(); ++index)
      samples[index].push_back(index < times.size() ? times[index].seconds : 0);
  }
  for (size_t index = 0; index < kernels.size(); ++index)
    kernels[index].seconds = quantile(samples[index], 0.5);
  return kernels;
}

/// Kernels that do the same work are summed, slowest first.
std::vector<KernelTotal> sum_by_label(const std::vector<KernelTime>& kernels) {
  std::map<std::string, KernelTotal> by_label;
  for (const KernelTime& kernel : kernels) {
    KernelTotal& total = by_label[kernel.label];
    total.sum = {kernel.label, total.sum.seconds + kernel.seconds, total.sum.flops + kernel.flops};
    ++total.calls;
  }
  std::vector<KernelTotal> totals;
  for (const auto& [label, total] : by_label) totals.push_back(total);
  std::ranges::stable_sort(totals, std::greater(),
                           [](const KernelTotal& total) { return total.sum.seconds; });
  return totals;
}

struct Figures {
  NamedSizes sizes;
  double first_result;
  std::vector<double> latencies;
  double throughput;
  std::vector<KernelTotal> kernels;
};

std::string to_json(const Figures& figures) {
  Json report{{"sizes", figures.sizes},
              {"first_result_seconds", figures.first_result},
              {"median_seconds", quantile(figures.latencies, 0.5)},
              {"p90_seconds", quantile(figures.latencies, 0.9)},
              {"requests_per_second", figures.throughput}};
  for (const auto& [sum, calls] : figures.kernels)
    report["kernels"].push_back(
        {{"label", sum.label}, {"calls", calls}, {"seconds", sum.seconds}, {"flops", sum.flops}});
  return to_text(report);
}

std::string describe(const Figures& figures) {
  std::string report = text(
      "first result  {:.1f} ms\nlatency       {:.3f} ms (median), {:.3f} ms (90th percentile)\nthroughput    "
      "{:.1f} requests/s\n",
      figures.first_result * 1e3, quantile(figures.latencies, 0.5) * 1e3,
      quantile(figures.latencies, 0.9) * 1e3, figures.throughput);
  if (figures.kernels.empty()) return report;
  Table table({"ms>", "calls>", "GFLOP/s>", "kernel"});
  for (const auto& [sum, calls] : figures.kernels) {
    table.add({text("{:.3f}", sum.seconds * 1e3), text("{}", calls),
               sum.flops > 0 ? text("{:.1f}", sum.flops / sum.seconds / 1e9) : "", sum.label});
  }
  return report + "\n" + table.to_string();
}

/// A request that was drawn may fail for its sizes or its values, neither of which the user chose.
[[noreturn]] void blame_the_guess(const Error& error, const TypicalRequest& request) {
  if (request.guessed.empty())
    fail("{}\nThe values of the inputs were drawn at random; give a real request with --input", error.what());
  const auto show = [&](const std::string& name) { return text("{}={}", name, request.sizes.at(name)); };
  fail("{}\nThe sizes {} were guessed; give others with --hint, or a real request with --input", error.what(),
       join(request.guessed, show));
}

int bench(const BenchFlags& flags) {
  if (!std::isfinite(flags.seconds) || flags.seconds < 0)
    fail<OptionError>("--seconds cannot be {}", flags.seconds);
  const SessionOptions options = flags.session.options();
  const Stopwatch loading;
  Session session(flags.model, options);
  if (session.rank() != 0) {
    session.close();
    return 0;
  }
  double first_result = loading.seconds();
  const Signature& signature = SessionInternals::signature(session);
  std::optional<TypicalRequest> guess;
  if (flags.input.empty())
    guess.emplace(signature, options.hints, Feed(), forced_sizes(*load(flags.model).graph));
  const Feed feed =
      guess ? sample_inputs(signature, guess->sizes, 0) : read_feed(flags.input, session.inputs());
  const Stopwatch first_run;
  try {
    session.run(feed);
  } catch (const Error& error) {
    if (guess) blame_the_guess(error, *guess);
    throw;
  }
  first_result += first_run.seconds();

  Figures figures{signature.sizes_of(signature.bind(feed)),
                  first_result,
                  measure_latencies(session, feed, flags.seconds),
                  measure_throughput(session, feed, flags.seconds),
                  {}};
  if (flags.kernels || !flags.costs.empty()) {
    const std::vector<KernelTime> kernels = measure_kernels(session, feed, flags.seconds);
    if (flags.kernels) figures.kernels = sum_by_label(kernels);
    if (!flags.costs.empty())
      write_costs(attribute_costs(load(flags.model, name_open_sizes), figures.sizes, kernels), flags.costs);
  }
  print(flags.json ? to_json(figures) : session.describe() + "\n" + describe(figures));
  return 0;
}

}  // namespace

Command bench_command() {
  const auto flags = std::make_shared<BenchFlags>();
  return {"bench", "Measure a model's latency and throughput",
          "skewline bench model.onnx --hint seq=256 --kernels",
          flags->session.added_to({
              model_argument(flags->model),
              {"--input", &flags->input,
               "The request to repeat (default: random values, at the hinted sizes)", "FILE"},
              {"--seconds", &flags->seconds, "How long to repeat each measurement (default: 1)", "S"},
              {"--kernels", &flags->kernels, "Also show the time of each kernel"},
              file_argument("--save-costs", flags->costs, "Write each node's time, for split --costs"),
              {"--json", &flags->json, "Print JSON"},
          }),
          [flags] { return bench(*flags); }};
}

}  // namespace skewline::cli
