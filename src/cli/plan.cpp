
#include "base/atomic_file.h"
#include "base/text.h"
#include "cli/command.h"
#include "formats/json_file.h"
#include "session/plan_page.h"
#include "session/plan_summary.h"

namespace skewline::cli {
namespace {

struct PlanFlags {
  std::string model;
  std::string html;
  bool json = false;
  bool stream = false;
  SessionFlags session;
};

std::string to_json(const PlanSummary& summary) {
  Json plan{{"replicas", summary.replicas},
            {"reason", summary.reason},
            {"sizes", summary.sizes},
            {"stages", Json::array()}};
  for (const PlanSummary::Stage& stage : summary.stages) {
    plan["stages"].push_back({{"device", stage.device},
                              {"threads", stage.threads},
                              {"nodes", stage.nodes},
                              {"flops", stage.flops},
                              {"weight_bytes", stage.weight_bytes},
                              {"received_bytes", stage.input_bytes},
                              {"parts", stage.parts},
                              {"fallback", stage.fallback}});
  }
  return to_text(plan);
}

int plan(const PlanFlags& flags) {
  const SessionOptions options = flags.session.options();
  const Prepared prepared = prepare(flags.model, options.carry);
  Plan plan = make_plan(prepared, options, prepared.signature.typical_sizes(options.hints));
  if (flags.stream) plan = for_throughput(plan, options);
  const PlanSummary summary(plan);
  if (!flags.html.empty()) {
    AtomicFile page(flags.html);
    page.write(plan_page(plan, options.backend, std::filesystem::path(flags.model).filename()));
    page.commit();
  }
  fmt::print("{}", flags.json ? to_json(summary) : summary.to_string() + "\n" + summary.schedule_chart());
  return 0;
}

}  // namespace

Command plan_command() {
  const auto flags = std::make_shared<PlanFlags>();
  return {"plan", "Show how a model would be placed on devices and backends",
          "skewline plan model.onnx --devices cpu:0,cpu:1 --hint seq=256",
          flags->session.added_to({
              {"MODEL", &flags->model, "An ONNX file", "", true},
              {"--stream", &flags->stream,
               "Plan for the throughput of a stream, not for the latency of a lone request"},
              {"--html", &flags->html, "Also write a page that shows the graph, the cuts and the schedule",
               "FILE"},
              {"--json", &flags->json, "Print JSON"},
          }),
          [flags] { return plan(*flags); }};
}

}  // namespace skewline::cli
