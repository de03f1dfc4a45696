#include "tools/plan/plan_page.h"

#include <algorithm>

#include "base/text.h"
#include "base/unicode.h"
#include "compiler/assign_backends.h"
#include "ir/copy.h"
#include "ops/fused.h"
#include "outline/outline.h"
#include "planner/plan_summary.h"
#include "planner/training/timeline.h"
#include "training/description.h"

namespace skewline {
namespace {

constexpr const char* kStyle = R"(
body { font: 14px/1.45 system-ui, sans-serif; color: #1f2937; max-width: 62em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin-bottom: 0; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin: 1.4em 0 .4em }
table { border-collapse: collapse } th, td { padding: .2em .7em; text-align: right; border-bottom: 1px solid #e5e7eb }
.words { text-align: left } pre { margin: 0; overflow-x: auto } summary { cursor: pointer; font-weight: 600 }
.stage { border-left: 6px solid hsl(var(--hue) 65% 50%); padding-left: .6em }
.cut { margin: .6em 0; padding: .2em .8em; border: 1px dashed #6b7280; border-width: 1px 0 }
svg { display: block; font: 12px system-ui, sans-serif } svg path { fill: none; stroke: #9ca3af }
svg rect { fill: hsl(var(--hue) 70% 90%); stroke: hsl(var(--hue) 55% 55%) } svg .layer { fill: none; stroke-dasharray: 4 }
svg .falls-back { fill: #fee2e2; stroke: #dc2626 } svg .note { fill: #6b7280 } svg .title { font-weight: 700 }
)";

std::string escaped(std::string_view words, size_t longest = SIZE_MAX) {
  const std::string whole = printable(words, "\n");
  // The end of a name says the most.
  const std::string_view shown = last_letters(whole, longest);
  std::string result = shown.size() < whole.size() ? "…" : "";
  for (const char letter : shown) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    result += is_markup ? text("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return result;
}

/// What a kernel does, less the Transposes that are only its strides.
std::string label_of(Node& node) {
  std::vector<std::string> types;
  for (const Node* member : members_of(node)) {
    if (member == &node || !member->is("Transpose"))
      types.push_back(member->type.substr(member->is_internal() ? kInternalPrefix.size() : 0));
  }
  return join(types, {}, " + ");
}

/// A row for each node, with arcs on the left to the rows that it reads.
class Drawing {
 public:
  void add(const Stretch& stretch) {
    const int top = next_;
    const bool is_folded = stretch.instances.size() > 1;
    if (is_folded) {
      shapes_ += text(R"(<text class="title" x="{}" y="{}">{} × {}</text>)", kLeft, top + 17,
                      escaped(stretch.name), stretch.instances.size());
      next_ += kRow;
    }
    for (size_t offset = 0; offset < stretch.instances.front().size(); ++offset) {
      add_row(*stretch.instances.front()[offset]);
      for (const Instance& instance : stretch.instances) rows_[instance[offset]] = next_ - kRow;
    }
    if (!is_folded) return;
    shapes_ += text(R"(<rect class="layer" x="{}" y="{}" width="{}" height="{}" rx="6"/>)", kLeft - 6,
                    top + 1, kBox + 12, next_ - top + 1);
    next_ += 6;
  }

  std::string to_svg() const { return text(R"(<svg width="900" height="{}">{}</svg>)", next_ + 2, shapes_); }

 private:
  static constexpr int kRow = 24;
  static constexpr int kLeft = 70;
  static constexpr int kBox = 330;

  void add_row(Node& node) {
    const int middle = next_ + kRow / 2;
    for (const Node* earlier : node.predecessors()) {
      const auto row = rows_.find(earlier);
      if (row == rows_.end()) continue;
      const int from = row->second + kRow / 2;
      const int bend = kLeft - std::min(kLeft + 15, 8 + (middle - from) / 5);
      shapes_ += text(R"(<path d="M{0} {1}C{2} {1} {2} {3} {0} {3}"/>)", kLeft, from, bend, middle);
    }
    shapes_ += text(
        R"(<g><title>{}</title><rect {} x="{}" y="{}" width="{}" height="20" rx="4"/><text x="{}" y="{}">{}</text>)",
        escaped(node.describe()), falls_back(&node) ? R"(class="falls-back")" : "", kLeft, next_ + 2, kBox,
        kLeft + 8, middle + 4, escaped(label_of(node), 48));
    shapes_ += text(R"(<text class="note" x="{}" y="{}">{}&#8195;{}</text></g>)", kLeft + kBox + 14,
                    middle + 4, escaped(node.output()->to_string(), 34), escaped(node.name, 42));
    next_ += kRow;
  }

  std::string shapes_;
  std::unordered_map<const Node*, int> rows_;
  int next_ = 0;
};

std::string colour_of(const Mapping& mapping, size_t stage) {
  // Steps of about the golden angle, which stay clear of each other and start clear of red.
  return text(R"(class="stage" style="--hue: {}")", (215 + 290 * mapping.layout.device_of(0, stage)) % 360);
}

std::string table_of_stages(const Mapping& mapping, const PlanSummary& summary) {
  std::string table =
      R"(<table><tr><th>Stage<th class="words">Device<th>Threads<th>Kernels<th>GFLOP<th>Time<th>Weights<th>Activations)";
  for (size_t index = 0; index < summary.stages.size(); ++index) {
    const PlanSummary::Stage& stage = summary.stages[index];
    table += text(R"(<tr><td {}>{}<td class="words">{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{})",
                  colour_of(mapping, index), index, escaped(stage.device), stage.threads, stage.nodes,
                  stage.flops.as_gigaflops(),
                  stage.flops.has_unknown ? "unknown" : text("{:.2f} ms", stage.seconds * 1e3),
                  show_bytes(static_cast<double>(stage.weight_bytes)),
                  stage.flops.has_unknown ? "unknown" : show_bytes(stage.activation_bytes));
  }
  return table + "</table>";
}

std::string table_of_fallbacks(const Mapping& mapping) {
  std::map<std::pair<std::string, std::string>, std::vector<const Node*>> groups;
  for (const Node* node : mapping.module->graph->nodes()) {
    if (falls_back(node)) groups[{why_it_falls_back(mapping, *node), node->type}].push_back(node);
  }
  if (groups.empty()) return "<p>Nothing: every node runs natively.</p>";
  std::string list;
  for (const auto& [kind, nodes] : groups) {
    list += text("<details><summary>{} {}: {}</summary>{}</details>", nodes.size(), escaped(kind.second),
                 kind.first, join(nodes, [](const Node* node) { return escaped(node->describe()); }, "<br>"));
  }
  return list;
}

std::string graph_by_stages(const Mapping& mapping, const PlanSummary& summary) {
  std::vector<Drawing> drawings(summary.stages.size());
  // Folding reorders the nodes, and keeps each layer within a placement.
  const Module drawn = clone(*mapping.module);
  for (size_t index = 0; Node* node : drawn.graph->nodes())
    node->placement.stage = mapping.stage_of_node[index++];
  for (const Stretch& stretch : fold_layers(*drawn.graph, CostModel(mapping.sizes)))
    drawings[stretch.instances.front().front()->placement.stage].add(stretch);
  std::string html;
  for (size_t index = 0; index < drawings.size(); ++index) {
    const PlanSummary::Stage& stage = summary.stages[index];
    if (index > 0) {
      html += text(R"(<details class="cut"><summary>Cut: {} in {} tensors</summary>{}</details>)",
                   stage.input_bytes.as_bytes(), stage.inputs.size(),
                   join(stage.inputs, [](const std::string& input) { return escaped(input); }, "<br>"));
    }
    html += text("<details open {}><summary>Stage {} on {}</summary>{}</details>", colour_of(mapping, index),
                 index, escaped(stage.device), drawings[index].to_svg());
  }
  return html;
}

/// A row for each lane, with a box for each turn of each micro-batch. Its hue tells the pass.
std::string drawing_of_turns(const TrainerInternals::Schedule& schedule) {
  constexpr int64_t kMostDrawn = 32;
  constexpr int kLeft = 130;
  constexpr int kWidth = 760;
  constexpr int kRow = 34;
  const Timetable& timetable = schedule.timetable;
  const int64_t drawn = std::min(schedule.micro_batches, kMostDrawn);
  const std::vector<Span> spans = timeline_of(timetable, schedule.seconds, drawn);
  const double length = std::max(std::ranges::max(spans, {}, &Span::end).end, 1e-12);
  std::string shapes;
  for (size_t row = 0; const Lane& lane : timetable.lanes.front())
    shapes += text(R"(<text x="0" y="{}">{}</text>)", kRow * row++ + 20, escaped(lane.name, 20));
  double busy = 0;
  for (const auto& [index, iteration, begin, end] : spans) {
    if (end == begin) continue;
    busy += end - begin;
    const Step& step = timetable.steps[index];
    const int hue = step.name.ends_with("weights")        ? 40
                    : step.name.ends_with("and backward") ? 180
                    : step.name.ends_with("backward")     ? 130
                                                          : 215;
    shapes += text(
        R"(<g style="--hue: {}"><title>{}, micro-batch {}</title><rect x="{:.1f}" y="{}" width="{:.1f}" height="28"/><text text-anchor="middle" x="{:.1f}" y="{}">{}</text></g>)",
        hue, escaped(step.name), iteration, kLeft + kWidth * begin / length, kRow * step.lane + 2,
        kWidth * (end - begin) / length, kLeft + kWidth * (begin + end) / 2 / length, kRow * step.lane + 20,
        iteration);
  }
  const size_t lanes = timetable.lanes.front().size();
  return text(
      R"(<svg width="900" height="{}">{}</svg><p>Each box is a turn of the micro-batch of its number: forward in blue,
backward in green, both in teal, and the gradients of weights in orange where they are put off. By these estimates,
{} micro-batches keep the lanes busy for {:.0f}% of the time.</p>)",
      kRow * lanes, shapes, drawn, 100 * busy / length / static_cast<double>(lanes));
}

}  // namespace

std::string plan_page(const Trainer& trainer, const std::string& title) {
  const std::optional<TrainerInternals::Schedule> schedule = TrainerInternals::schedule(trainer);
  if (!schedule) fail("a trainer has no plan until it has taken a step");
  return text(R"(<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}</title><style>{1}</style><h1>{0}</h1>
<h2>Schedule</h2>{2}<details><summary>Steps and buffers</summary><pre>{3}</pre></details>
<h2>Weights and stages</h2><pre>{4}</pre></html>
)",
              escaped(title), kStyle, drawing_of_turns(*schedule), escaped(schedule->timetable.to_string()),
              escaped(trainer.describe()));
}

std::string plan_page(const ExecutionPlan& plan, const std::string& title) {
  const Mapping& mapping = plan.mapping;
  const PlanSummary summary(mapping);
  return text(
      R"(<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}</title><style>{1}</style><h1>{0}</h1>
<p>{2} {3}: {4}. Figures are estimates{5}. {10}</p>{6}
<h2>Schedule</h2><pre>{7}</pre><h2>In ONNX Runtime</h2>{8}<h2>Graph</h2>{9}</html>
)",
      escaped(title), kStyle, summary.replicas, summary.replicas == 1 ? "replica" : "replicas",
      escaped(summary.reason), summary.sizes.empty() ? "" : " for " + escaped(show_sizes(summary.sizes)),
      table_of_stages(mapping, summary), plan.timetable.chart(), table_of_fallbacks(mapping),
      graph_by_stages(mapping, summary), escaped(summary.loss));
}

}  // namespace skewline
