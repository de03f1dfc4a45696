#include "skewline/optimize.h"

#include <set>

#include "base/table.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/tolerance.h"
#include "formats/json_file.h"
#include "tools/optimize.h"

namespace skewline::cli {
namespace {

struct OptimizeFlags {
  std::string input;
  std::string output;
  std::vector<std::string> input_shapes;
  std::vector<std::string> skip;
  bool lists_rules = false;
  ToleranceFlag tolerance;
  bool json = false;
  OptimizeOptions options;
};

/// A name may hold colons itself, so the last one counts.
std::pair<std::string, Sizes> parse_input_shape(const std::string& flag) {
  const size_t colon = flag.rfind(':');
  if (colon == std::string::npos) fail<OptionError>("--input-shape takes NAME:1,3,224,224, not '{}'", flag);
  Sizes sizes;
  if (colon + 1 < flag.size()) {
    for (const std::string& size : split_list(flag.substr(colon + 1), ','))
      sizes.push_back(parse_integer(size, "--input-shape " + flag));
  }
  return {flag.substr(0, colon), sizes};
}

std::string describe(OptimizeReport report) {
  std::set<std::string> types;
  for (const auto* figures : {&report.before, &report.after}) {
    for (const auto& [type, count] : figures->operators) types.insert(type);
  }
  Table operators({"operator", "before>", "after>"});
  int64_t before = 0;
  int64_t after = 0;
  for (const std::string& type : types) {
    operators.add(
        {type, text("{}", report.before.operators[type]), text("{}", report.after.operators[type])});
    before += report.before.operators[type];
    after += report.after.operators[type];
  }
  operators.add({"all nodes", text("{}", before), text("{}", after)});
  operators.add({"weights", show_bytes(static_cast<double>(report.before.weight_bytes)),
                 show_bytes(static_cast<double>(report.after.weight_bytes))});
  Table rules({"rule", "applied>"});
  for (const auto& [name, count] : report.rules) rules.add({name, text("{}", count)});
  return operators.to_string() + (report.rules.empty() ? "" : "\n" + rules.to_string());
}

std::string to_json(const OptimizeReport& report) {
  const auto figures = [](const OptimizeReport::Figures& side) {
    return Json{{"operators", side.operators}, {"weight_bytes", side.weight_bytes}};
  };
  return to_text(
      Json{{"before", figures(report.before)}, {"after", figures(report.after)}, {"rules", report.rules}});
}

int run(const OptimizeFlags& flags) {
  if (flags.lists_rules) {
    Table table({"rule", "what it knows"});
    for (const auto& [name, summary] : list_rules()) table.add({name, summary});
    print(table.to_string());
    return 0;
  }
  if (flags.output.empty())
    fail<OptionError>("optimize needs a model to read and a file to write: skewline optimize IN OUT");
  OptimizeOptions options = flags.options;
  options.tolerance = flags.tolerance.value();
  for (const std::string& flag : flags.input_shapes) {
    if (const auto [entry, is_new] = options.input_shapes.insert(parse_input_shape(flag)); !is_new)
      fail<OptionError>("--input-shape is given twice for '{}'", entry->first);
  }
  for (const std::string& list : flags.skip)
    std::ranges::move(split_list(list, ','), std::back_inserter(options.skip));
  const OptimizeReport report =
      while_showing("Optimizing", [&] { return optimize(flags.input, flags.output, options); });
  print(flags.json ? to_json(report) : describe(report));
  if (options.check && !flags.json) print(text("\nChecked: the results agree with the original's.\n"));
  return 0;
}

}  // namespace

Command optimize_command() {
  const auto flags = std::make_shared<OptimizeFlags>();
  return {
      "optimize",
      "Simplify a model into standard ONNX",
      "skewline optimize model.onnx small.onnx --input-shape image:1,3,224,224 --check",
      {
          {"IN", &flags->input, "An ONNX file"},
          {"OUT", &flags->output, "The file to write, which may be IN"},
          {"--input-shape", &flags->input_shapes, "Fix an input's shape", "NAME:1,3,224,224"},
          {"--opset", &flags->options.opset, "Convert to this opset first", "N"},
          {"--check", &flags->options.check, "Write the result only if it computes what the original does"},
          flags->tolerance.argument(),
          {"--skip", &flags->skip, "Leave out a rule", "RULE"},
          {"--json", &flags->json, "Print JSON"},
          {"--list-rules", &flags->lists_rules, "List the rules, and do nothing else"},
          {"--fast-math", &flags->options.fast_math,
           "Allow rules that can change NaN, infinity or signed zeros"},
      },
      [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
