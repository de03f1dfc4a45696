#include <nlohmann/json.hpp>

#include "base/cores.h"
#include "base/text.h"
#include "cli/command.h"
#include "session/plan_summary.h"

namespace skewline::cli {
namespace {

struct PlanFlags {
  std::string model;
  bool json = false;
  SessionFlags session;
};

std::string to_json(const PlanSummary& summary) {
  nlohmann::ordered_json plan{
      {"replicas", 1}, {"sizes", summary.sizes}, {"stages", nlohmann::ordered_json::array()}};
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
  return plan.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

int plan(const PlanFlags& flags) {
  const SessionOptions options = flags.session.options();
  const Prepared prepared = prepare(flags.model);
  const DeviceLayout layout = lay_out_devices(options, allowed_cores(), given_stages(prepared.module));
  const PlanSummary summary(
      make_plan(prepared.module, options.backend, layout, prepared.signature.typical_sizes(options.hints)));
  fmt::print("{}", flags.json ? to_json(summary) : summary.to_string());
  return 0;
}

}  // namespace

Command plan_command() {
  const auto flags = std::make_shared<PlanFlags>();
  return {"plan", "Show how a model would be placed on devices and backends",
          "skewline plan model.onnx --devices cpu:0,cpu:1 --hint seq=256",
          flags->session.added_to({
              {"MODEL", &flags->model, "An ONNX file", "", true},
              {"--json", &flags->json, "Print JSON"},
          }),
          [flags] { return plan(*flags); }};
}

}  // namespace skewline::cli
