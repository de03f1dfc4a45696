#include "session/compiled/opening.h"

#include "compiler/assign_backends.h"
#include "device/cores.h"
#include "planner/device_layout.h"
#include "session/compiled/lowered_image.h"

namespace skewline::compiled {
namespace {

/// Empty if nothing stands against the lowered graph before it is read.
std::string obstacle_to(const Provenance& given, const SessionOptions& options, const DeviceLayout& layout) {
  const Provenance wanted = Provenance::of(options);
  if (given.build != wanted.build) return "another build of Skewline wrote it";
  if (given.vector_target != wanted.vector_target)
    return text("it is for {}, and this processor runs {}", given.vector_target, wanted.vector_target);
  if (given.carry != wanted.carry) return "it is for other carried states";
  if (!options.runners.empty()) return "runners were given";
  if (options.max_memory > 0) return "a memory budget cannot count mapped weights";
  if (std::ranges::any_of(layout.devices,
                          [](const DeviceSpec& device) { return device.provider.has_value(); }))
    return "a provider takes only standard operators";
  const bool is_alike = (given.backend == BackendChoice::Ort) == (wanted.backend == BackendChoice::Ort);
  return is_alike ? "" : "it is for another backend";
}

/// The same, once it has been read.
std::string obstacle_in(const Prepared& lowered, const SessionOptions& options, const DeviceLayout& layout) {
  const Graph& graph = *lowered.module.graph;
  const bool has_fallback = std::ranges::any_of(graph.nodes(), falls_back);
  if (options.backend == BackendChoice::Native && has_fallback) return "it is for another backend";
  if (layout.device_of_stage.size() == 1) return "";
  if (has_fallback) return "nodes that fall back may have to be rewritten for the cuts";
  const CostModel costs({});
  GraphFlow flow(graph.nodes(), costs);
  close_cycles(graph, lowered.carries, flow);
  return Units(flow.flow).size() < layout.device_of_stage.size()
             ? "it has fewer kernels than there are stages"
             : "";
}

}  // namespace

Prepared open_or_prepare(ModelSource model, const SessionOptions& options, Origin& origin) {
  const auto* path = std::get_if<std::filesystem::path>(&model);
  if (!path || !is_compiled_file(*path))
    return prepare(std::move(model), options.carry, nullptr, options.runners);

  const DeviceLayout layout = lay_out_devices(options, allowed_cores());
  const auto image = std::make_shared<LoweredImage>(std::make_shared<MappedFile>(*path), path->string());
  std::string obstacle = obstacle_to(image->provenance(), options, layout);
  if (obstacle.empty()) {
    int threads = 0;
    for (const DeviceSpec& device : layout.devices) threads += device.threads;
    Prepared lowered = image->load(threads);
    obstacle = obstacle_in(lowered, options, layout);
    if (obstacle.empty()) {
      origin = {"The kernels and packed weights are those of the compiled file.\n",
                [image] { image->finish_checks(); }};
      return lowered;
    }
  }
  Prepared prepared = prepare(std::move(model), options.carry, nullptr, options.runners);
  origin.description = text("The file's portable graph was compiled again, since {}.\n{}", obstacle,
                            adopt_packings(prepared, options));
  return prepared;
}

std::string adopt_packings(const Prepared& prepared, const SessionOptions& options) {
  if (options.max_memory > 0) return "";
  const auto weights = std::make_shared<std::vector<Tensor>>();
  prepared.module.graph->for_each_graph([&](const Graph& graph) {
    for (const Value* constant : graph.constants()) {
      const MappedFile* file = TensorStorage::file(constant->tensor);
      if (file && has_magic(file->bytes())) weights->push_back(constant->tensor);
    }
  });
  if (weights->empty()) return "";
  // The path may lead to another file by now, so this is the mapping that the graph was read from.
  const MappedFile* file = TensorStorage::file(weights->front());
  std::erase_if(*weights, [&](const Tensor& weight) { return TensorStorage::file(weight) != file; });
  const LoweredImage image({weights, file}, file->path().string());
  const Provenance wanted = Provenance::of(options);
  const bool suits =
      image.provenance().build == wanted.build && image.provenance().vector_target == wanted.vector_target;
  return suits && image.lend_packings(*weights, prepared.weights)
             ? "Packed weights are mapped from the file.\n"
             : "";
}

}  // namespace skewline::compiled
