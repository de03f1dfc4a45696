#include "planner/training/timeline.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace skewline {

std::vector<Span> timeline_of(const Timetable& timetable, const std::vector<double>& durations,
                              int64_t iterations) {
  const std::vector<Step>& steps = timetable.steps;
  // The caller's steps keep nobody waiting.
  std::vector<int64_t> ended(steps.size());
  ended.front() = ended.back() = iterations;
  const auto is_ready = [&](size_t step) {
    return ended[step] < iterations &&
           std::ranges::all_of(
               timetable.edges,
               [&](const StepEdge& edge) {
                 if (edge.to == step) return ended[edge.from] > ended[step];
                 return edge.from != step || !edge.buffer ||
                        std::cmp_less(ended[step] - ended[edge.to], timetable.buffers[*edge.buffer].depth);
               });
  };
  const auto priority = [&](size_t step) {
    return std::tuple(ended[step] - steps[step].skew, steps[step].position, ended[step]);
  };

  std::vector<Span> spans;
  std::vector<std::optional<Span>> running(timetable.lanes.front().size());
  for (double now = 0; std::isfinite(now);) {
    for (std::optional<Span>& span : running) {
      if (span && span->end <= now) ++ended[std::exchange(span, std::nullopt)->step];
    }
    double next = HUGE_VAL;
    for (size_t lane = 0; lane < running.size(); ++lane) {
      std::optional<size_t> first;
      for (size_t step = 0; step < steps.size() && !running[lane]; ++step) {
        if (steps[step].lane == lane && is_ready(step) && (!first || priority(step) < priority(*first)))
          first = step;
      }
      if (first) running[lane] = spans.emplace_back(*first, ended[*first], now, now + durations[*first]);
      if (running[lane]) next = std::min(next, running[lane]->end);
    }
    now = next;
  }
  return spans;
}

}  // namespace skewline
