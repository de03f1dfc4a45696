#include "measure/device_speed.h"

#include <algorithm>
#include <chrono>

#include "backends/backend.h"
#include "backends/device_tensor.h"
#include "backends/ort/setup.h"
#include "base/fail.h"
#include "ops/infer.h"

namespace skewline {
namespace {

double best_flops(const Backend& backend, const DeviceSpec& spec, int64_t size, int products, int tries) {
  constexpr int kOpset = 17;
  // Its powers all equal it, so nothing overflows or becomes subnormal.
  Tensor matrix(DType::Float32, {size, size});
  std::ranges::fill(matrix.mutable_data<float>(), 1.0F / static_cast<float>(size));
  Module module{.opsets = {{"", kOpset}}};
  Graph& graph = *module.graph;
  Value* weights = graph.add_constant(matrix);
  Value* value = graph.add_input({"x", *weights});
  for (int count = 0; count < products; ++count)
    value = graph.add_node({.type = "MatMul", .version = kOpset}, std::array{value, weights}).output();
  graph.add_output({"y", *weights}, value);
  check_and_infer(module);

  Device device(spec);
  const std::unique_ptr<Program> program = backend.compile(std::move(module), device, {});
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int attempt = 0; attempt < tries; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    download(program->run(std::array{program->upload(0, matrix)}).front());
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return 2.0 * products * static_cast<double>(size * size * size) / best.count();
}

bool has_provider(const DeviceSpec& device) { return device.provider.has_value(); }

}  // namespace

// Each try is shorter than a time slice.
double flops_of_a_core() { return best_flops(cpu_backend(), {"probe"}, 192, 1, 100); }

DeviceLayout measured_layout(const Prepared& prepared, const SessionOptions& options) {
  DeviceLayout layout = lay_out_devices(prepared, options);
  std::vector<DeviceSpec>& devices = layout.devices;
  if (std::ranges::none_of(devices, has_provider)) return layout;
  if (options.backend == BackendChoice::Native)
    fail<OptionError>("the native backend cannot run on a provider's device");
  const size_t own = devices.size() / layout.replicas;
  for (size_t index = 0; index < devices.size(); ++index) {
    if (devices[index].provider) require_provider(*devices[index].provider);
    if (has_provider(devices[index]) != has_provider(devices[index % own]))
      fail<OptionError>("replicas need devices of the same kinds, but {} stands where {} does",
                        devices[index].name, devices[index % own].name);
  }
  const auto kind = [](const DeviceSpec& device) { return device.provider ? device.provider->name : ""; };
  if (std::ranges::count(devices.begin(), devices.begin() + own, kind(devices[0]), kind) == own)
    return layout;
  const double core = flops_of_a_core();
  for (DeviceSpec& device : std::span(devices).first(own)) {
    if (device.provider) device.speed = best_flops(ort_backend(), device, 512, 8, 4) / core / device.threads;
  }
  return layout;
}

}  // namespace skewline
