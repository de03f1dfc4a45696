#pragma once

#include "base/text.h"
#include "planner/inference_steps.h"
#include "planner/planner.h"
#include "planner/training/training_steps.h"
#include "support.h"

// A plan for each unroll model, of a model whose layers are alike.
namespace skewline {

inline Module stack_of_layers(int count) {
  std::string weights;
  std::string nodes;
  for (int layer = 0; layer < count; ++layer) {
    weights += text("{}float[2, 2] w{} = {{1, -2, 3, {}}}", layer > 0 ? ", " : "", layer, 4 + layer);
    nodes += text("x{} = MatMul(t{}, w{})  t{} = Tanh(x{}) ", layer, layer, layer, layer + 1, layer);
  }
  return parse(text("g (float[64, 2] t0) => (float[64, 2] t{}) <{}> {{ {} }}", count, weights, nodes));
}

/// Neighbouring stages share a device where there are fewer `devices`.
inline DeviceLayout layout_of(int stages, int devices) {
  return lay_out_devices({.stages = stages, .threads = devices}, {0, 1, 2, 3});
}

inline Mapping mapping_of(int layers, int stages, int devices) {
  return map_onto(prepare(ModelBytes{encode_onnx(stack_of_layers(layers))}), layout_of(stages, devices),
                  BackendChoice::Native, {});
}

inline ExecutionPlan pipelined_plan(int stages, int devices) {
  return schedule_stages(mapping_of(stages, stages, devices));
}

/// Each layer is a piece whose weights are loaded.
inline ExecutionPlan streamed_plan(int stages, int pieces) {
  Mapping mapping = mapping_of(stages * pieces, stages, stages);
  mapping.streaming.emplace();
  for (std::vector<Part>& parts : mapping.stages) {
    const Part whole = std::exchange(parts, {}).at(0);
    for (Node* node : whole) {
      parts.push_back({node});
      mapping.streaming->parts.insert(node);
    }
  }
  return schedule_stages(std::move(mapping));
}

inline ExecutionPlan training_plan(int stages, int devices, std::optional<train::RankPlace> place = {},
                                   train::Pipeline pipeline = train::Pipeline::OneForwardOneBackward) {
  const train::ForwardPass forward =
      train::prepare_forward_pass(stack_of_layers(2 * stages), {.loss = "mse"});
  const train::BothPasses both = train::compile_both_passes(
      forward, {.speeds = std::vector<double>(stages, 1), .pipeline = pipeline}, {});
  DeviceLayout layout = layout_of(stages, devices);
  for (int stage = 0; pipeline == train::Pipeline::Interleaved && stage < stages; ++stage)
    layout.device_of_stage[stage] = stage % devices;
  return train::schedule_training(both, layout, place);
}

/// The exporter's model for one stage, with a lane for the copies in either direction.
inline Timetable overlapped_timetable() {
  using enum OpClass;
  TimetableBuilder builder;
  builder.append({Step::Kind::Load, "load"}, {HelperBefore});
  builder.append({Step::Kind::Upload, "in", 1}, {CopyToCompute});
  builder.append({Step::Kind::Compute, "stage 0", 0}, {Compute});
  builder.append({Step::Kind::Send, "out", 1}, {IoAfter});
  builder.append({Step::Kind::Store, "store"}, {HelperAfter});
  Timetable timetable = std::move(builder).schedule(IoOverlap());
  timetable.lanes = {{{"compute"}, {"copies"}}};
  return timetable;
}

}  // namespace skewline
