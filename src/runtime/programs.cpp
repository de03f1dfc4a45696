#include "runtime/programs.h"

#include <malloc.h>

#include "base/mapped_file.h"
#include "compiler/assign_backends.h"
#include "ir/copy.h"
#include "ir/tensor_storage.h"
#include "planner/memory_plan.h"
#include "runtime/table_reader.h"

namespace skewline {
namespace {

/// Gives a graph views of its weights, so that what is computed or aligned from them goes when it does, and
/// has the disk start on them.
void borrow_weights(Graph& graph) {
  graph.for_each_graph([](const Graph& inner) {
    for (Value* constant : inner.constants()) {
      const Tensor source = constant->tensor;
      if (const int steps = TensorStorage::recipe_steps(source); steps > 0) {
        constant->tensor = TensorStorage::deferred(
            source.dtype(), source.shape(), [source] { return TensorStorage::transient(source); }, steps);
      } else if (const MappedFile* file = TensorStorage::file(source)) {
        constant->tensor = TensorStorage::transient(source);
        file->prefetch(source.bytes());
      }
    }
  });
}

/// Folding and packing leave freed memory between the weights, which no arena fits into. Trimming walks the
/// whole process's heap, which only a large model is worth.
void trim_heap_after_loading(const Graph& graph) {
  constexpr size_t kLeastWeightBytes = size_t{32} << 20;
  size_t bytes = 0;
  for (const Value* constant : graph.constants()) bytes += constant->tensor.byte_size();
  if (bytes >= kLeastWeightBytes) malloc_trim(0);
}

}  // namespace

Programs::Programs(const ExecutionPlan& plan, std::shared_ptr<MemoryBudget> budget, OwnBackends own)
    : plan_(plan),
      own_backends_(std::move(own)),
      resident_(plan.timetable.lanes.size()),
      loaded_(plan.timetable.steps.size()) {
  if (const std::optional<double> limit = plan.mapping.request_bytes) {
    if (!budget) budget = std::make_shared<MemoryBudget>(0);
    budget->set_limit(static_cast<size_t>(*limit));
  }
  for (const DeviceSpec& spec : plan.mapping.layout.devices)
    devices_.emplace_back(spec, budget).loads_while_running = plan.mapping.streaming.has_value();
  for (size_t replica = 0; replica < resident_.size(); ++replica) {
    for (const Step& step : plan.timetable.steps) {
      auto& programs = resident_[replica].emplace_back();
      if (step.is_streamed) continue;
      for (const Call& call : step.calls) programs.push_back(compile(replica, step, call));
    }
  }
  trim_heap_after_loading(plan.mapping.graph());
}

const Backend& Programs::backend_for(const Node& node) const {
  const Backend& assigned = *backends()[node.placement.backend];
  for (const std::shared_ptr<const Backend>& own : own_backends_) {
    if (own->name() == assigned.name()) return *own;
  }
  return assigned;
}

std::unique_ptr<Program> Programs::compile(size_t replica, const Step& step, const Call& call) {
  const Mapping& mapping = plan_.mapping;
  const Node& first = *call.nodes.front();
  if (mapping.streaming && reads_a_table(first)) return compile_table_reader(first);
  Module module{.graph = extract(call.nodes).graph, .opsets = mapping.module->opsets};
  if (step.is_streamed) borrow_weights(*module.graph);
  for (Port& port : module.graph->output_ports()) port.is_reusable = plan_.slots.are_recycled;
  std::unique_ptr<Program> program =
      backend_for(first).compile(std::move(module), device_of(replica, step), mapping.weights);
  if (mapping.streaming) mapping.files.release_pages();
  return program;
}

void Programs::load(size_t step, int64_t iteration) {
  Loaded& loaded = loaded_[step][iteration % WeightPrefetch::kLivePieces];
  try {
    loaded.program = compile(0, plan_.timetable.steps[step], plan_.timetable.steps[step].calls.front());
  } catch (...) {
    loaded.failure = std::current_exception();
  }
}

std::unique_ptr<Program> Programs::take(size_t step, int64_t iteration) {
  Loaded loaded = std::exchange(loaded_[step][iteration % WeightPrefetch::kLivePieces], {});
  if (loaded.failure) std::rethrow_exception(loaded.failure);
  return std::move(loaded.program);
}

void Programs::drop_loaded() {
  for (auto& ring : loaded_) ring = {};
}

}  // namespace skewline
