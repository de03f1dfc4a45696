#include "planner/device_layout.h"

#include <numeric>
#include <set>

#include "backends/ort/setup.h"
#include "base/limits.h"
#include "base/text.h"

namespace skewline {
namespace {

/// Cores, counted within the allowed ones.
using CoreSet = std::set<int>;

CoreSet core_range(int64_t first, int64_t count, int available) {
  CoreSet cores;
  for (int64_t core = first; core < first + count; ++core) cores.insert(static_cast<int>(core % available));
  return cores;
}

CoreSet parse_device(const std::string& name, int available) {
  const std::vector<std::string> fields = split_list(lower_case(name), ':');
  if (fields[0] != "cpu" || fields.size() > 2)
    fail<OptionError>(
        "device '{}' is not known; write a core as cpu:0, several as cpu:0-3, a provider of ONNX Runtime as "
        "ort:cuda:0, or mpi alone",
        name);
  if (fields.size() == 1) return core_range(0, available, available);
  const std::vector<std::string> ends = split_list(fields[1], '-');
  const std::string what = text("device '{}'", name);
  const int64_t first = parse_integer(ends.front(), what);
  const int64_t last = parse_integer(ends.back(), what);
  if (ends.size() > 2 || first > last) fail<OptionError>("{} is not a range of cores", what);
  if (last >= available)
    fail<OptionError>("{} does not exist: this process may use cpu:0 to cpu:{}", what, available - 1);
  return core_range(first, last - first + 1, available);
}

std::string name_of(const CoreSet& cores) {
  std::vector<std::string> runs;
  for (auto first = cores.begin(); first != cores.end();) {
    int last = *first;
    while (cores.contains(last + 1)) ++last;
    runs.push_back(last == *first ? text("cpu:{}", last) : text("cpu:{}-{}", *first, last));
    first = cores.upper_bound(last);
  }
  return join(runs, {}, "+");
}

int share(int total, size_t index, size_t count) {
  return static_cast<int>(total / count + (index < total % count ? 1 : 0));
}

/// Each replica gets equally many of the `units`, and no more than it has stages. `stages` may be 0, for any.
size_t count_devices(const SessionOptions& options, size_t units, const char* unit, size_t stages) {
  const size_t replicas = std::max(options.replicas, 1);
  if (units < replicas)
    fail<OptionError>("{} replicas need as many {}, and there are {}", replicas, unit, units);
  return replicas * std::min(units / replicas, stages == 0 ? units : stages);
}

std::vector<DeviceSpec> share_out_cores(const SessionOptions& options, int available, int unthrottled) {
  const int threads =
      options.threads > 0 ? options.threads : std::min(available, std::max(unthrottled, options.replicas));
  std::vector<DeviceSpec> devices(count_devices(options, threads, "threads", std::max(options.stages, 1)));
  for (int index = 0, first = 0; index < std::ssize(devices); first += devices[index++].threads) {
    const int own = share(threads, index, devices.size());
    devices[index] = {name_of(core_range(first, own, available)), own};
  }
  return devices;
}

std::vector<std::string> device_names(const SessionOptions& options) {
  std::vector<std::string> names;
  for (const std::string& entry : options.devices)
    std::ranges::move(split_list(entry, ','), std::back_inserter(names));
  return names;
}

bool is_provider(const std::string& name) { return split_list(lower_case(name), ':').front() == "ort"; }

DeviceSpec parse_provider(const std::string& name, const SessionOptions& options) {
  const std::vector<std::string> fields = split_list(name, ':');
  if (fields.size() < 2 || fields.size() > 3 || fields[1].empty())
    fail<OptionError>("device '{}' is not known; write a provider as ort:openvino, or ort:cuda:0", name);
  const int64_t id = fields.size() == 3 ? parse_integer(fields[2], text("device '{}'", name)) : 0;
  if (id < 0 || id > limits::kThreads) fail<OptionError>("device '{}' does not exist", name);
  Provider provider{provider_name(fields[1]), static_cast<int>(id), {}, fields[1]};
  for (const auto& [key, given] : options.provider_options) {
    if (provider_name(key) == provider.name) provider.options.insert(given.begin(), given.end());
  }
  return {text("ort:{}{}", provider.name, fields.size() == 3 ? text(":{}", id) : ""), 1, {}, provider};
}

/// Providers get the threads that the cores leave over, for what they do on the host.
std::vector<DeviceSpec> mixed_devices(const SessionOptions& options, const std::vector<int>& allowed,
                                      int unthrottled) {
  const std::vector<std::string> names = device_names(options);
  if (count_devices(options, names.size(), "devices", options.stages) != names.size())
    fail<OptionError>("a provider cannot share a stage, so each of the {} devices needs one of its own",
                      names.size());
  const auto providers = static_cast<int>(std::ranges::count_if(names, is_provider));
  int spare = options.threads > 0 ? options.threads : unthrottled;
  std::vector<DeviceSpec> devices;
  for (const std::string& name : names) {
    if (is_provider(name)) {
      devices.push_back(parse_provider(name, options));
      continue;
    }
    const CoreSet cores = parse_device(name, static_cast<int>(allowed.size()));
    devices.push_back({name_of(cores), static_cast<int>(cores.size())});
    for (const int core : cores) devices.back().cores.push_back(allowed[core]);
    spare -= devices.back().threads;
  }
  for (DeviceSpec& device : devices) {
    if (device.provider) device.threads = std::max(1, spare / providers);
  }
  return devices;
}

void refuse_idle_options(const SessionOptions& options, const std::vector<DeviceSpec>& devices) {
  for (const auto& [key, given] : options.provider_options) {
    const auto has_it = [&](const DeviceSpec& device) {
      return device.provider && device.provider->name == provider_name(key);
    };
    if (std::ranges::none_of(devices, has_it))
      fail<OptionError>("there are options for the provider '{}', but no device ort:{}", key,
                        provider_name(key));
  }
}

std::vector<DeviceSpec> named_devices(const SessionOptions& options, const std::vector<int>& allowed,
                                      int unthrottled) {
  const std::vector<std::string> names = device_names(options);
  if (std::ranges::any_of(names, is_provider)) return mixed_devices(options, allowed, unthrottled);
  std::vector<CoreSet> listed;
  listed.reserve(names.size());
  for (const std::string& name : names)
    listed.push_back(parse_device(name, static_cast<int>(allowed.size())));
  // With fewer stages than devices, neighbours work on one stage together.
  std::vector<CoreSet> merged(count_devices(options, listed.size(), "devices", options.stages));
  for (size_t index = 0; index < listed.size(); ++index)
    merged[index * merged.size() / listed.size()].merge(listed[index]);
  if (options.threads > 0 && options.threads < std::ssize(merged))
    fail<OptionError>("{} devices need more than {} threads", merged.size(), options.threads);

  size_t total = 0;
  for (const CoreSet& cores : merged) total += cores.size();
  std::vector<DeviceSpec> devices;
  for (const CoreSet& cores : merged) {
    const bool one_per_core = options.threads == 0 || options.threads == total;
    DeviceSpec device{name_of(cores), one_per_core ? static_cast<int>(cores.size())
                                                   : share(options.threads, devices.size(), merged.size())};
    for (const int core : cores) device.cores.push_back(allowed[core]);
    devices.push_back(std::move(device));
  }
  return devices;
}

}  // namespace

std::vector<double> DeviceLayout::speeds() const {
  std::vector<double> speeds;
  speeds.reserve(device_of_stage.size());
  for (const size_t device : device_of_stage)
    speeds.push_back(devices[device].threads * devices[device].speed /
                     static_cast<double>(std::ranges::count(device_of_stage, device)));
  return speeds;
}

bool asks_for_ranks(const SessionOptions& options) {
  const std::vector<std::string> names = device_names(options);
  return names.size() == 1 && lower_case(names.front()) == "mpi";
}

DeviceLayout lay_out_devices(SessionOptions options, const std::vector<int>& allowed, int given_stages,
                             std::optional<double> quota) {
  if (given_stages > 0 && options.stages > 0 && options.stages != given_stages)
    fail<OptionError>("the model is in {} parts that have work to do, and cannot be run as {} stages",
                      given_stages, options.stages);
  if (given_stages > 0) options.stages = given_stages;
  for (const auto& [name, count] :
       {std::pair{"stages", options.stages}, {"threads", options.threads}, {"replicas", options.replicas}}) {
    if (count < 0 || count > limits::kThreads)
      fail<OptionError>("{} must be between 1 and {}, not {}", name, limits::kThreads, count);
  }
  const int unthrottled = threads_within_quota(allowed.size(), quota);
  DeviceLayout layout{options.devices.empty()
                          ? share_out_cores(options, static_cast<int>(allowed.size()), unthrottled)
                          : named_devices(options, allowed, unthrottled),
                      {}};
  refuse_idle_options(options, layout.devices);
  if (options.replicas > 1 && !options.carry.empty())
    fail<OptionError>(
        "a carried state passes through all requests in turn, so there can be only one replica");
  layout.replicas = std::max(options.replicas, 1);
  const size_t own_devices = layout.devices.size() / layout.replicas;
  const size_t stages = std::max<size_t>(options.stages, own_devices);
  for (size_t stage = 0; stage < stages; ++stage)
    layout.device_of_stage.push_back(stage * own_devices / stages);
  return layout;
}

}  // namespace skewline
