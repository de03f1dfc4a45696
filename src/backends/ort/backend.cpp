#include "backends/backend.h"

#include <chrono>

#include "backends/ort/adapt.h"
#include "backends/ort/budgeted_memory.h"
#include "backends/ort/guards/native_calls.h"
#include "backends/ort/guards/optimizers.h"
#include "backends/ort/guards/quantized_groups.h"
#include "backends/ort/guards/repairs.h"
#include "backends/ort/lent_files.h"
#include "backends/ort/oracle.h"
#include "backends/ort/providers.h"
#include "backends/ort/values.h"
#include "backends/result_check.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "device/supervision.h"
#include "formats/onnx/onnx.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace ort {
namespace {

Ort::SessionOptions options_for(const DeviceSpec& device, const Graph& graph) {
  Ort::SessionOptions options;
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  options.SetIntraOpNumThreads(device.threads);
  // The library would keep a plan of its memory for every shape, for ever.
  if (!std::ranges::all_of(graph.inputs(), [](const Value* input) { return input->sizes().has_value(); }))
    options.DisableMemPattern();
  // Its threads and ours share the cores, and take turns.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  if (device.threads > 1 && !device.cores.empty()) {
    std::vector<int> processors;  // counted from 1, and without the calling thread
    for (int worker = 1; worker < device.threads; ++worker)
      processors.push_back(device.cores[worker % device.cores.size()] + 1);
    options.AddConfigEntry("session.intra_op_thread_affinities", join(processors, {}, ";").c_str());
  }
  if (device.provider) append_provider(*device.provider, options);
  return options;
}

/// Hands weights over without encoding them: as places in the file that they came from, or else from memory.
class WeightLender {
 public:
  std::optional<ExternalLocation> place(const Tensor& tensor, const std::string& name, const Graph& owner) {
    const MappedFile* file = TensorStorage::file(tensor);
    if (file && file->is_still_at_path()) {
      if (folder_.empty()) folder_ = file->path().parent_path();
      if (folder_ == file->path().parent_path())
        return ExternalLocation{file->path().filename(),
                                static_cast<size_t>(tensor.bytes().data() - file->bytes().data())};
    }
    if (owner.owner() || bit_width(tensor.dtype()) < 8) return std::nullopt;
    names_.push_back(name);
    values_.push_back(to_ort(held_.emplace_back(TensorStorage::transient(tensor))));
    return ExternalLocation{"in-memory"};
  }

  /// The library copies what it is lent, so this object may go once the session exists.
  void lend_to(Ort::SessionOptions& options) const {
    if (!folder_.empty())
      options.AddConfigEntry("session.model_external_initializers_file_folder_path", folder_.c_str());
    if (!names_.empty()) options.AddExternalInitializers(names_, values_);
  }

 private:
  std::filesystem::path folder_;
  std::vector<Datum> held_;
  std::vector<std::string> names_;
  std::vector<Ort::Value> values_;
};

/// A reference runs each node apart from the others, and nothing relies on what was inferred of its results.
/// An oracle has no guards either.
enum class Purpose : uint8_t { Running, Reference, Oracle };

class OrtProgram final : public Program {
 public:
  OrtProgram(Module part, Device& device, Purpose purpose) try
      : device_(device), label_(text("ONNX Runtime, {} nodes", part.graph->nodes().size())) {
    if (purpose == Purpose::Running) check_.emplace(*part.graph);
    for (const Node* node : part.graph->nodes())
      origins_.insert(origins_.end(), node->origins.begin(), node->origins.end());
    if (purpose != Purpose::Oracle) guard(part, purpose);
    adapt_to_onnx_runtime(part, kNewestOpset);
    for (const Value* input : part.graph->inputs()) {
      // The library wants a type even for an input that nothing reads. It is then not given.
      const bool is_idle = !input->is_known() && !input->is_used();
      if (is_idle) part.graph->redeclare_input(inputs_.size(), {DType::Float32});
      inputs_.push_back(is_idle ? "" : part.graph->input_ports()[inputs_.size()].name);
    }
    for (const Port& port : part.graph->output_ports()) outputs_.push_back(port.name);
    WeightLender weights;
    const std::string model = encode_onnx(part, std::bind_front(&WeightLender::place, &weights));
    Ort::SessionOptions options = options_for(device.spec(), *part.graph);
    if (purpose == Purpose::Running)
      allow_sound_optimizers(options);
    else
      options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
    if (device.budget()) allocate_through_budgets(options);
    calls_.register_with(options);
    weights.lend_to(options);
    session_ = Ort::Session(environment_, model.data(), model.size(), options);
    if (device.spec().provider) require_work_for(device.spec(), session_);
  } catch (const Ort::Exception& error) {
    fail<ModelError>("ONNX Runtime cannot load the model{}: {}",
                     device.spec().provider ? " on " + device.spec().name : "", error.what());
  }

  bool uploads() const override {
    return device_.spec().provider && binds_during_runs(*device_.spec().provider);
  }

  Datum upload(std::span<const Datum> inputs) override try {
    const auto bound =
        std::make_shared<Bound>(std::vector(inputs.begin(), inputs.end()), Ort::IoBinding(session_));
    const Arguments arguments = convert(bound->inputs);
    for (size_t index = 0; index < arguments.names.size(); ++index)
      bound->binding.BindInput(arguments.names[index], arguments.values[index]);
    bound->binding.SynchronizeInputs();
    const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    for (const std::string& name : outputs_) bound->binding.BindOutput(name.c_str(), host);
    return Tensor::view(DType::UInt8, {sizeof(Bound)}, bound.get(), bound);
  } catch (const Ort::Exception& error) {
    fail("ONNX Runtime: {}", error.what());
  }

  std::vector<Datum> run(std::span<const Datum> inputs) override try {
    device_.pool().park();
    const auto start = std::chrono::steady_clock::now();
    std::vector<Ort::Value> results = run_within_budget(inputs);
    if (device_.profile)
      device_.profile->push_back(
          {label_, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), 0,
           origins_});
    std::vector<Datum> outputs;
    for (Ort::Value& result : results) outputs.push_back(from_ort(std::move(result)));
    if (check_) (*check_)(inputs, outputs);
    return outputs;
  } catch (const Ort::Exception& error) {
    calls_.rethrow_failure();
    fail("ONNX Runtime: {}", error.what());
  }

 private:
  struct Arguments {
    std::vector<const char*> names;
    std::vector<Ort::Value> values;
  };
  struct Bound {
    /// Those that stay on the host are not copied.
    std::vector<Datum> inputs;
    Ort::IoBinding binding;
  };

  /// Another provider has kernels of its own, and a call of ours would take its data back to the host.
  void guard(Module& part, Purpose purpose) {
    if (const auto& provider = device_.spec().provider; provider && provider->name != "cpu") {
      separate_unsound_groups(part);
      return;
    }
    repair_nodes(part);
    if (purpose == Purpose::Running) {
      separate_unsound_groups(part);
      NativeCalls::gather(part);
    }
    calls_.take_over(part);
  }

  /// What earlier requests left in caches must not refuse this one, which so gets a second try.
  std::vector<Ort::Value> run_within_budget(std::span<const Datum> inputs) {
    const ChargingScope scope(device_.budget());
    try {
      return run_as_one_kernel(inputs);
    } catch (const Ort::Exception&) {
      if (!scope.has_refused()) throw;
    }
    device_.budget()->evict_caches();
    return run_as_one_kernel(inputs);
  }

  /// Our kernels that the library calls are part of its time, and so are not profiled.
  std::vector<Ort::Value> run_as_one_kernel(std::span<const Datum> inputs) {
    const auto restore = [this](std::vector<KernelTime>* profile) { device_.profile = profile; };
    const std::unique_ptr<std::vector<KernelTime>, decltype(restore)> hidden(
        std::exchange(device_.profile, nullptr), restore);
    return inputs.size() > inputs_.size() ? run_bound(inputs.back()) : run_unbound(inputs);
  }

  Arguments convert(std::span<const Datum> inputs) const {
    Arguments arguments;
    for (size_t index = 0; index < inputs.size(); ++index) {
      // An optional that holds nothing is left out.
      if (inputs[index].kind() == Datum::Kind::None || inputs_[index].empty()) continue;
      arguments.names.push_back(inputs_[index].c_str());
      arguments.values.push_back(to_ort(inputs[index]));
    }
    return arguments;
  }

  std::vector<Ort::Value> run_unbound(std::span<const Datum> inputs) {
    const Arguments arguments = convert(inputs);
    std::vector<const char*> output_names;
    for (const std::string& name : outputs_) output_names.push_back(name.c_str());
    const std::stop_token& stop = Supervision::of_this_thread().stop;
    Ort::RunOptions options = stop.stop_possible() ? Ort::RunOptions() : Ort::RunOptions(nullptr);
    const std::stop_callback terminate(stop, [&] { options.SetTerminate(); });
    return session_.Run(options, arguments.names.data(), arguments.values.data(), arguments.values.size(),
                        output_names.data(), output_names.size());
  }

  std::vector<Ort::Value> run_bound(const Datum& handle) {
    const Ort::IoBinding& binding = reinterpret_cast<const Bound*>(handle.tensor().bytes().data())->binding;
    session_.Run(Ort::RunOptions(), binding);
    return binding.GetOutputValues();
  }

  /// This opens the library, without which no other member can be made or destroyed.
  const Ort::Env& environment_ = environment();
  Device& device_;
  NativeCalls calls_{device_};
  std::optional<ResultCheck> check_;
  std::string label_;
  std::vector<int32_t> origins_;
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  Ort::Session session_{nullptr};
};

class OrtBackend final : public Backend {
 public:
  std::string_view name() const override { return "ort"; }
  bool supports(const Node&) const override { return true; }
  std::unique_ptr<Program> compile(Module part, Device& device, const WeightStore&) const override {
    return compile_surviving_overwrites(std::move(part), [&device](Module copy) {
      return std::make_unique<OrtProgram>(std::move(copy), device, Purpose::Running);
    });
  }
};

}  // namespace
}  // namespace ort

std::unique_ptr<Program> compile_for_reference(Module model, Device& device) {
  return std::make_unique<ort::OrtProgram>(std::move(model), device, ort::Purpose::Reference);
}

std::unique_ptr<Program> compile_as_oracle(Module model, Device& device) {
  return std::make_unique<ort::OrtProgram>(std::move(model), device, ort::Purpose::Oracle);
}

const Backend& ort_backend() {
  static const ort::OrtBackend kBackend;
  return kBackend;
}

}  // namespace skewline
