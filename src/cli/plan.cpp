#include "backends/ort/setup.h"
#include "base/atomic_file.h"
#include "base/limits.h"
#include "base/table.h"
#include "base/text.h"
#include "cli/sample.h"
#include "formats/json_file.h"
#include "measure/device_speed.h"
#include "measure/measured_plan.h"
#include "planner/memory_plan.h"
#include "planner/plan_summary.h"
#include "tools/costs/typical_request.h"
#include "tools/plan/forecast.h"
#include "tools/plan/plan_page.h"
#include "tools/sample_inputs.h"

namespace skewline::cli {
namespace {

struct PlanFlags {
  std::string model;
  std::string html;
  std::string dump;
  std::string ranks;
  std::string link;
  std::string input;
  bool json = false;
  bool stream = false;
  SessionFlags session;
};

Json figure_of(const Tally& tally) { return tally.at_least() ? Json(tally.known) : Json(); }

std::string to_json(const PlanSummary& summary, const std::vector<std::string>& guessed) {
  Json plan{{"replicas", summary.replicas}, {"reason", summary.reason},   {"sizes", summary.sizes},
            {"guessed", guessed},           {"lost_sizes", summary.loss}, {"stages", Json::array()}};
  for (const PlanSummary::Stage& stage : summary.stages) {
    Json unknown = Json::array();
    if (stage.flops.has_unknown) unknown.push_back("flops");
    if (stage.input_bytes.has_unknown) unknown.push_back("received_bytes");
    plan["stages"].push_back({{"device", stage.device},
                              {"threads", stage.threads},
                              {"nodes", stage.nodes},
                              {"flops", figure_of(stage.flops)},
                              {"weight_bytes", stage.weight_bytes},
                              {"received_bytes", figure_of(stage.input_bytes)},
                              {"unknown", unknown},
                              {"parts", stage.parts},
                              {"fallback", stage.fallback}});
  }
  if (summary.streaming)
    plan["streaming"] = {{"resident_bytes", summary.streaming->resident_bytes},
                         {"loaded_bytes", summary.streaming->loaded_bytes},
                         {"requests_per_load", summary.streaming->group}};
  return to_text(plan);
}

/// In bytes a second, from "125MB", "125MB/s", "1Gbit/s" or "1Gbps".
double parse_link(const std::string& given) {
  std::string speed = lower_case(trimmed(given));
  if (speed.ends_with("/s")) speed.resize(speed.size() - 2);
  const bool is_in_bits = speed.ends_with("bit") || speed.ends_with("bps");
  if (is_in_bits) speed.resize(speed.size() - 2);
  if (!is_in_bits && given.find("b/") != std::string::npos && given != lower_case(given))
    fail<OptionError>("--link '{}' could mean bits or bytes; write Gbit/s or GB/s", given);
  return parse_bytes(speed, "--link") / (is_in_bits ? 8 : 1);
}

int forecast_ranks(const PlanFlags& flags, const SessionOptions& options, const Prepared& prepared) {
  if (flags.link.empty())
    fail<OptionError>("a forecast for ranks needs the speed of their link, such as --link 1Gbit/s");
  const double link = parse_link(flags.link);
  std::vector<int> counts;
  for (const std::string& word : split_list(flags.ranks.empty() ? "2,4,8,16,32,64" : flags.ranks, ',')) {
    const int64_t count = parse_integer(word, "--ranks");
    if (count < 1 || count > limits::kThreads)
      fail<OptionError>("--ranks must be between 1 and {}, not {}", limits::kThreads, count);
    counts.push_back(static_cast<int>(count));
  }
  const Signature& signature = prepared.signature;
  const TypicalRequest guess(signature, options.hints, {}, forced_sizes(*prepared.module.graph));
  const std::vector<Datum> inputs =
      signature.bind(flags.input.empty() ? sample_inputs(signature, guess.sizes, 0)
                                         : read_feed(flags.input, signature.inputs()));
  const std::vector<Forecast> forecasts = forecast(prepared, options, inputs, counts, link);

  Json report{
      {"sizes", signature.sizes_of(inputs)}, {"link_bytes_per_second", link}, {"forecasts", Json::array()}};
  Table table({"ranks>", "requests/s>", "memory of a rank>", "bound by"});
  for (const Forecast& entry : forecasts) {
    const char* bound = entry.is_bound_by_link ? "link" : "compute";
    report["forecasts"].push_back({{"ranks", entry.ranks},
                                   {"requests_per_second", entry.requests_per_second},
                                   {"bytes_per_rank", entry.bytes_per_rank},
                                   {"bound_by", bound}});
    table.add({text("{}", entry.ranks), text("{:.1f}", entry.requests_per_second),
               show_bytes(entry.bytes_per_rank), bound});
    std::erase(counts, entry.ranks);
  }
  std::string notes =
      text("Timed here on {} of this machine's threads for each rank", std::max(options.threads, 1));
  if (const NamedSizes sizes = signature.sizes_of(inputs); !sizes.empty())
    notes += ", for " + show_sizes(sizes);
  if (!counts.empty()) notes += text(".\nThe model has too few kernels for {} ranks", join(counts));
  print(flags.json ? to_text(report) : table.to_string() + notes + ".\n");
  return 0;
}

ExecutionPlan plan_for(const TypicalRequest& request, const Prepared& prepared,
                       const SessionOptions& options) {
  DeviceLayout layout = measured_layout(prepared, options);
  if (request.inputs) return plan_for_sample(prepared, options, *request.inputs, std::move(layout));
  ExecutionPlan estimated = make_plan(prepared, options, request.sizes, std::move(layout));
  if (!is_worth_a_trial(prepared, options, estimated.mapping) || has_unknown_sizes(estimated.mapping) ||
      !std::ranges::all_of(prepared.signature.ports(), [](const Port& p) { return p.declared.is_tensor(); }))
    return estimated;
  // A session would time the devices on its first request, for which a drawn one stands in.
  const Signature& signature = prepared.signature;
  return after_trial(prepared, options, estimated,
                     signature.bind(sample_inputs(signature, request.sizes, 0)));
}

int plan(const PlanFlags& flags) {
  const SessionOptions options = flags.session.options();
  choose_onnx_runtime(options.ort_library, options.ort_plugins);
  std::optional<PassDump> dump;
  if (!flags.dump.empty()) dump.emplace(flags.dump);
  const Prepared prepared = prepare(flags.model, options.carry, dump ? &*dump : nullptr);
  if (asks_for_ranks(options) || !flags.ranks.empty() || !flags.link.empty())
    return forecast_ranks(flags, options, prepared);
  const Signature& signature = prepared.signature;
  const TypicalRequest request(signature, options.hints,
                               flags.input.empty() ? Feed() : read_feed(flags.input, signature.inputs()),
                               forced_sizes(*prepared.module.graph));
  const ExecutionPlan for_latency = plan_for(request, prepared, options);
  const ExecutionPlan plan = flags.stream ? for_throughput(for_latency, options) : for_latency;
  const PlanSummary summary(plan.mapping);
  if (dump) dump->write("planning", ":\n\n" + summary.to_string() + "\n" + plan.timetable.to_string());
  if (!flags.html.empty()) {
    AtomicFile page(flags.html);
    page.write(plan_page(plan, std::filesystem::path(flags.model).filename()));
    page.commit();
  }
  print(flags.json ? to_json(summary, request.guessed)
                   : summary.to_string() + note_on_guesses(request.guessed) + "\n" + plan.timetable.chart());
  return 0;
}

}  // namespace

Command plan_command() {
  const auto flags = std::make_shared<PlanFlags>();
  return {"plan", "Show how a model would be placed on devices and backends",
          "skewline plan model.onnx --devices cpu:0,cpu:1 --hint seq=256",
          flags->session.added_to({
              model_argument(flags->model),
              {"--stream", &flags->stream,
               "Plan for the throughput of a stream, not for the latency of a lone request"},
              file_argument("--html", flags->html,
                            "Also write a page that shows the graph, the cuts and the schedule"),
              {"--dump-passes", &flags->dump,
               "Also write the graph after each pass, and then the plan's steps", "FOLDER"},
              {"--link", &flags->link,
               "Forecast a stream on MPI ranks that are joined at this speed, such as 1Gbit/s", "SPEED"},
              {"--ranks", &flags->ranks, "The numbers of ranks to forecast for (default: 2,4,8,16,32,64)",
               "LIST"},
              sample_argument(flags->input),
              {"--json", &flags->json, "Print JSON"},
          }),
          [flags] { return plan(*flags); }};
}

}  // namespace skewline::cli
