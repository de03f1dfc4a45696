#include "session/training/crew.h"

#include <unistd.h>

#include <cstring>

#include "base/cores.h"
#include "base/text.h"

namespace skewline::train {
namespace {

constexpr int kTensorChannel = 0;

std::span<float> slice_of(Crew::Spread& spread, int rank) {
  const std::vector<int>& holders = *spread.holders;
  const std::span<float> all = spread.tensor.mutable_data<float>();
  const auto edge = [&](size_t place) { return all.size() * place / holders.size(); };
  const size_t place = std::ranges::find(holders, rank) - holders.begin();
  return all.subspan(edge(place), edge(place + 1) - edge(place));
}

Parcel parcel_of(std::span<const float> elements) {
  return {{Tensor::view(DType::Float32, {std::ssize(elements)}, elements.data())}};
}

/// The ranks of a host share out the cores that all of them may use.
int threads_for_rank(Ranks& ranks) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string place = text("{} {}", host.data(), join(allowed_cores()));
  return static_cast<int>(
      std::max<int64_t>(std::ssize(allowed_cores()) / std::ranges::count(ranks.share(place), place), 1));
}

}  // namespace

Crew::Crew(const TrainOptions& options) {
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
    return;
  }
  ranks_.emplace();
  stages_ = options.stages > 0 ? options.stages : size() / std::max(options.replicas, 1);
  if (stages_ == 0 || size() % stages_ != 0 || (options.replicas > 0 && options.replicas != replicas()))
    fail<OptionError>("stages times replicas must be the number of ranks, which is {}", size());
  const int own_share = threads_for_rank(*ranks_);
  layout_ = lay_out_devices({.threads = options.threads > 0 ? options.threads : own_share}, allowed_cores());
  layout_.device_of_stage.assign(stages_, 0);
}

void Crew::agree(FunctionRef<void()> work) { ranks_ ? ranks_->agree(work) : work(); }

void Crew::sum(std::vector<double>& numbers) {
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

void Crew::sum(std::vector<Spread> tensors) {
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
                   [&](int to) { ranks_->send(to, kTensorChannel, parcel_of(slice_of(spread, to))); });
  for (Spread& spread : tensors) {
    const std::span<float> own = slice_of(spread, rank());
    for_each_other(spread, [&](int from) {
      const Tensor terms = receive(from);
      std::ranges::transform(own, terms.data<float>(), own.begin(), std::plus());
    });
    for_each_other(spread, [&](int to) { ranks_->send(to, kTensorChannel, parcel_of(own)); });
  }
  for (Spread& spread : tensors) {
    for_each_other(spread, [&](int from) {
      const Tensor total = receive(from);
      const std::span<float> theirs = slice_of(spread, from);
      std::copy_n(total.data<float>().begin(), std::min<size_t>(total.size(), theirs.size()), theirs.begin());
    });
  }
  // Parcels only view what they send, which must stay as it is until all have arrived.
  ranks_->share({});
}

std::vector<Tensor> Crew::gather(const std::vector<Spread>& tensors) {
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
