#include "backends/backend.h"

#include <chrono>

#include "backends/ort/adapt.h"
#include "backends/ort/budgeted_memory.h"
#include "backends/ort/device_memory.h"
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
    if (device.spec().provider) settle_on_provider(*part.graph);
  } catch (const Ort::Exception& error) {
    fail<ModelError>("ONNX Runtime cannot load the model{}: {}",
                     device.spec().provider ? " on " + device.spec().name : "", error.what());
  }

  Datum upload(size_t input, const Datum& value) override {
    return memory_ ? memory_->upload(input, value) : value;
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
    for (Ort::Value& result : results)
      outputs.push_back(memory_ ? memory_->adopt(outputs.size(), std::move(result))
                                : from_ort(std::move(result)));
    if (check_ && memory_) (*check_)(outlines_of(inputs), outlines_of(outputs));
    if (check_ && !memory_) (*check_)(inputs, outputs);
    return outputs;
  } catch (const Ort::Exception& error) {
    calls_.rethrow_failure();
    fail("ONNX Runtime: {}", error.what());
  }

 private:
  void settle_on_provider(const Graph& graph) {
    const Provider& provider = device_.spec().provider.value();
    require_work_for(device_.spec(), session_);
    std::vector<DType> output_types;
    for (const Value* output : graph.outputs()) output_types.push_back(output->dtype);
    if (keeps_values(provider)) memory_.emplace(provider, session_, inputs_, outputs_, output_types);
  }

  static std::vector<Datum> outlines_of(std::span<const Datum> values) {
    std::vector<Datum> outlines;
    std::ranges::transform(values, std::back_inserter(outlines), ProviderMemory::outline_of);
    return outlines;
  }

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
    return memory_ ? run_bound(inputs) : run_unbound(inputs);
  }

  /// An optional that holds nothing is left out.
  bool is_given(std::span<const Datum> inputs, size_t index) const {
    return inputs[index].kind() != Datum::Kind::None && !inputs_[index].empty();
  }

  std::vector<Ort::Value> run_unbound(std::span<const Datum> inputs) {
    std::vector<const char*> input_names, output_names;
    std::vector<Ort::Value> values;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!is_given(inputs, index)) continue;
      input_names.push_back(inputs_[index].c_str());
      values.push_back(to_ort(inputs[index]));
    }
    for (const std::string& name : outputs_) output_names.push_back(name.c_str());
    const std::stop_token& stop = Supervision::of_this_thread().stop;
    Ort::RunOptions options = stop.stop_possible() ? Ort::RunOptions() : Ort::RunOptions(nullptr);
    const std::stop_callback terminate(stop, [&] { options.SetTerminate(); });
    return session_.Run(options, input_names.data(), values.data(), values.size(), output_names.data(),
                        output_names.size());
  }

  std::vector<Ort::Value> run_bound(std::span<const Datum> inputs) {
    Ort::IoBinding binding(session_);
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!is_given(inputs, index)) continue;
      if (const Ort::Value* resident = ProviderMemory::value_behind(inputs[index]))
        binding.BindInput(inputs_[index].c_str(), *resident);
      else
        binding.BindInput(inputs_[index].c_str(), to_ort(inputs[index]));
    }
    for (size_t index = 0; index < outputs_.size(); ++index)
      binding.BindOutput(outputs_[index].c_str(), memory_->place_of(index));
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
  std::optional<ProviderMemory> memory_;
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
