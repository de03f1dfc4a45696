#include "training/process_group.h"

#include <cstring>

#include "base/fork.h"
#include "base/text.h"
#include "device/cores.h"
#include "distributed/rank_job.h"
#include "training/optimizer.h"

namespace skewline::train {
namespace {

constexpr int kTensorChannel = 0;
static_assert(kTensorChannel < kFirstTurnChannel);

std::span<float> slice_of(ProcessGroup::Spread& spread, int rank) {
  const std::vector<int>& holders = *spread.holders;
  const std::span<float> all = spread.tensor.mutable_data<float>();
  const auto edge = [&](size_t place) { return all.size() * place / holders.size(); };
  const size_t place = std::ranges::find(holders, rank) - holders.begin();
  return all.subspan(edge(place), edge(place + 1) - edge(place));
}

Message message_of(std::span<const float> elements) {
  return {{Tensor::view(DType::Float32, {std::ssize(elements)}, elements.data())}};
}

/// All that every rank must be told alike, since each acts on its own copy.
std::vector<std::pair<const char*, std::string>> shared_terms(const TrainOptions& o) {
  return {{"the loss", text("{} of '{}' and '{}'", o.loss, o.prediction, o.target)},
          {"the weights to train", text("[{}]", join(o.wrt))},
          {"the adapters", text("rank {} and alpha {}", o.lora, o.lora_alpha)},
          {"the pipeline", o.pipeline},
          {"the optimizer", text("{} ({}, {}, {}, {}, {})", o.optimizer, o.momentum, o.beta2, o.epsilon,
                                 o.weight_decay, o.clip_norm)},
          {"the learning rate", text("{} ({}, {})", o.learning_rate, o.schedule, o.warmup_steps)},
          {"the seed", text("{}", o.seed)},
          {"dropout and frozen norms", text("{} and {}", o.dropout, o.freeze_batch_norm)},
          {"the micro-batches", text("{}", o.accumulate)},
          {"recomputation", text("{} in {} bytes", o.recompute, o.max_memory)},
          {"the stages and replicas", text("{} and {}", o.stages, o.replicas)}};
}

Pipeline pipeline_named(const std::string& name) {
  const std::vector<std::string> names{"1f1b", "interleaved", "zero-bubble"};
  return static_cast<Pipeline>(std::ranges::find(names, one_of(names, name, "the pipeline")) - names.begin());
}

}  // namespace

ProcessGroup::ProcessGroup(const TrainOptions& options) : pipeline_(pipeline_named(options.pipeline)) {
  const std::string listed = lower_case(join(options.devices, {}, ","));
  if (trimmed(listed) != "mpi") {
    for (const std::string& name : options.devices.empty() ? options.devices : split_list(listed, ',')) {
      if (!name.starts_with("cpu"))
        fail<OptionError>("training runs on cores, such as cpu:0, or on mpi alone, and not on '{}'", name);
    }
    if (options.replicas > 1) fail<OptionError>("replicas are ranks of an MPI job, and need the device mpi");
    layout_ = lay_out_devices(
        {.devices = options.devices, .stages = options.stages, .threads = options.threads}, allowed_cores());
    stages_ = static_cast<int>(layout_.device_of_stage.size());
    if (pipeline_ == Pipeline::Interleaved) interleave_stages(options);
    return;
  }
  if (pipeline_ == Pipeline::Interleaved)
    fail<OptionError>("interleaved stages share the devices of one process, and a rank runs only one stage");
  ranks_ = make_threaded<Communicator>();
  for (const auto& [what, own] : shared_terms(options)) require_same(what, own);
  stages_ = options.stages > 0 ? options.stages : size() / std::max(options.replicas, 1);
  if (stages_ == 0 || size() % stages_ != 0 || (options.replicas > 0 && options.replicas != replicas()))
    fail<OptionError>("stages times replicas must be the number of ranks, which is {}", size());
  layout_ = lay_out_devices({.threads = threads_of_this_rank(*ranks_, options.threads)}, allowed_cores());
  layout_.device_of_stage.assign(stages_, 0);
}

void ProcessGroup::interleave_stages(const TrainOptions& options) {
  constexpr int kUsualLaps = 2;
  constexpr int kUsualDevices = 2;
  if (options.devices.empty()) {
    const int devices = options.stages > 0 ? std::max(options.stages / kUsualLaps, 1) : kUsualDevices;
    layout_ = lay_out_devices({.stages = devices, .threads = options.threads}, allowed_cores());
  }
  const int devices = static_cast<int>(layout_.devices.size());
  stages_ = options.stages > 0 ? options.stages : kUsualLaps * devices;
  if (stages_ <= devices)
    fail<OptionError>("to interleave stages there must be more than the {} devices, and not {}", devices,
                      stages_);
  layout_.device_of_stage.clear();
  for (int stage = 0; stage < stages_; ++stage) layout_.device_of_stage.push_back(stage % devices);
}

DeviceSpec ProcessGroup::whole_device() const {
  DeviceSpec all{.name = devices().front().name, .threads = 0};
  for (const DeviceSpec& device : devices()) {
    all.threads += device.threads;
    all.cores.insert(all.cores.end(), device.cores.begin(), device.cores.end());
  }
  return all;
}

void ProcessGroup::require_same(std::string_view what, const std::string& own) {
  if (ranks_) skewline::require_same(*ranks_, what, own);
}

void ProcessGroup::require_same_model(const ModelSource& model) {
  if (!ranks_) return;
  std::string digest;
  agree([&] { digest = digest_of(model); });
  require_same("the model", "the digest " + digest);
}

void ProcessGroup::require_same_start(const Checkpoint& start) {
  if (!ranks_) return;
  std::string digests = show_sizes(start.sizes);
  for (const Checkpoint::Entry& entry : start.entries) {
    digests += digest_of(entry.value);
    for (const Tensor& moment : entry.moments) digests += digest_of(moment);
  }
  require_same("the checkpoint",
               text("step {} with the digest {}", start.steps,
                    digest_of(Tensor::view(DType::UInt8, {std::ssize(digests)}, digests.data()))));
}

void ProcessGroup::require_same_step(int64_t step, int64_t total, const Feed& batch) {
  if (!ranks_) return;
  std::string digests;
  for (const auto& [name, datum] : batch) {
    if (datum.kind() != Datum::Kind::Tensor || datum.tensor().dtype() == DType::String) continue;
    digests += text(", {} {}", name, digest_of(datum.tensor()));
  }
  require_same("the batch", text("step {} of {}{}", step + 1, total, digests));
}

void ProcessGroup::agree(FunctionRef<void()> work) { ranks_ ? ranks_->agree(work) : work(); }

void ProcessGroup::sum(std::vector<double>& numbers) {
  if (!ranks_) return;
  const std::vector<std::string> all =
      ranks_->share({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(double)});
  std::ranges::fill(numbers, 0);
  std::vector<double> theirs(numbers.size());
  for (const std::string& bytes : all) {
    if (bytes.size() != numbers.size() * sizeof(double)) fail("the ranks do not train the same weights");
    std::memcpy(theirs.data(), bytes.data(), bytes.size());
    std::ranges::transform(numbers, theirs, numbers.begin(), std::plus());
  }
}

void ProcessGroup::sum(std::vector<Spread> tensors) {
  if (!ranks_) return;
  std::erase_if(tensors, [](const Spread& spread) { return !spread.tensor || spread.holders->size() == 1; });
  const auto for_each_other = [&](Spread& spread, auto visit) {
    for (const int holder : *spread.holders) {
      if (holder != rank()) visit(holder);
    }
  };
  const auto receive = [&](int from) { return ranks_->receive(from, kTensorChannel).values.at(0).tensor(); };
  for (Spread& spread : tensors)
    for_each_other(spread,
                   [&](int to) { ranks_->send(to, kTensorChannel, message_of(slice_of(spread, to))); });
  for (Spread& spread : tensors) {
    const std::span<float> own = slice_of(spread, rank());
    for_each_other(spread, [&](int from) {
      const Tensor terms = receive(from);
      std::ranges::transform(own, terms.data<float>(), own.begin(), std::plus());
    });
    for_each_other(spread, [&](int to) { ranks_->send(to, kTensorChannel, message_of(own)); });
  }
  for (Spread& spread : tensors) {
    for_each_other(spread, [&](int from) {
      const Tensor total = receive(from);
      const std::span<float> theirs = slice_of(spread, from);
      std::copy_n(total.data<float>().begin(), std::min<size_t>(total.size(), theirs.size()), theirs.begin());
    });
  }
  // Messages only view what they send, which must stay as it is until all have arrived.
  ranks_->share({});
}

std::vector<Tensor> ProcessGroup::gather(const std::vector<Spread>& tensors) {
  std::vector<Tensor> all;
  for (const auto& [tensor, holders] : tensors) {
    const int first = holders->front();
    if (first != 0 && first == rank()) ranks_->send(0, kTensorChannel, {{tensor}});
    all.push_back(first != 0 && rank() == 0 ? ranks_->receive(first, kTensorChannel).values.at(0).tensor()
                                            : tensor);
  }
  if (ranks_) ranks_->share({});
  return all;
}

}  // namespace skewline::train
