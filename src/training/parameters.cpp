#include "training/parameters.h"

#include <cmath>

#include "ir/tensor_storage.h"

namespace skewline::train {
namespace {

constexpr int64_t kRunLength = 16384;

Tensor zeros_like(const Tensor& model) {
  Tensor zeros(model.dtype(), model.shape());
  std::ranges::fill(zeros.mutable_bytes(), std::byte{0});
  return zeros;
}

Tensor own_copy(const Tensor& source) {
  Tensor copy = source.clone();
  TensorStorage::release_pages(source);
  return copy;
}

float* elements_of(Tensor& tensor) { return tensor.mutable_data<float>().data(); }

}  // namespace

Parameters::Parameters(const ForwardPass& forward, const BothPasses& both, ProcessGroup& group, int moments,
                       const Checkpoint& start)
    : group_(group),
      moment_count_(moments),
      weight_count_(forward.weight_count),
      inputs_(both.module->graph->input_ports().size()),
      pool_(group.whole_device().threads, group.whole_device().cores) {
  for (const Weight& weight : forward.parameters) parameters_.push_back({weight.name});
  for (const BothPasses::Holding& holding : both.holdings) {
    Parameter& parameter = parameters_[holding.parameter];
    for (int replica = 0; replica < group.replicas(); ++replica)
      parameter.holders.push_back(group.rank_of(replica, holding.stage));
    std::ranges::sort(parameter.holders);
    parameter.holders.erase(std::ranges::unique(parameter.holders).begin(), parameter.holders.end());
    if (!group.runs(holding.stage)) continue;

    const bool is_weight = holding.parameter < weight_count_;
    if (!parameter.value) {
      const Checkpoint::Entry* saved = start.entries.empty() ? nullptr : &start.entries[holding.parameter];
      parameter.value = saved ? saved->value : own_copy(forward.parameters[holding.parameter].initial);
      if (saved) parameter.moments = saved->moments;
      while (is_weight && std::ssize(parameter.moments) < moments)
        parameter.moments.push_back(zeros_like(parameter.value));
      if (!is_weight) parameter.before = parameter.value.clone();
      for (int64_t first = 0; is_weight && first < parameter.value.size(); first += kRunLength)
        runs_.push_back({holding.parameter, first, std::min(kRunLength, parameter.value.size() - first)});
    }
    inputs_[holding.input] = parameter.value;
    if (is_weight) inputs_[holding.state_input] = parameter.sums.emplace_back(zeros_like(parameter.value));
  }
}

void Parameters::for_each_run(FunctionRef<void(size_t, const Run&)> visit) {
  pool_.run(std::ssize(runs_), [&](int64_t index, int) { visit(index, runs_[index]); });
  pool_.park();
}

double Parameters::finish_gradients() {
  std::vector<ProcessGroup::Spread> spread;
  for (Parameter& parameter : parameters_)
    spread.push_back({parameter.sums.empty() ? parameter.value : parameter.sums.front(), &parameter.holders});
  group_.sum(std::move(spread));

  std::vector<double> squares(runs_.size());
  for_each_run([&](size_t index, const Run& run) {
    std::vector<Tensor>& sums = parameters_[run.parameter].sums;
    float* total = elements_of(sums.front()) + run.first;
    for (Tensor& other : std::span(sums).subspan(1)) {
      float* terms = elements_of(other) + run.first;
      for (int64_t i = 0; i < run.count; ++i) total[i] += std::exchange(terms[i], 0.0F);
    }
    squares[index] = cpu::sum_of_squares(total, run.count);
  });
  std::vector<double> by_weight(weight_count_);
  for (size_t index = 0; index < runs_.size(); ++index) {
    const size_t weight = runs_[index].parameter;
    if (parameters_[weight].holders.front() == group_.rank()) by_weight[weight] += squares[index];
  }
  group_.sum(by_weight);
  double total = 0;
  for (const double square : by_weight) total += square;
  return std::sqrt(total);
}

void Parameters::update(const cpu::UpdateFactors& factors) {
  for_each_run([&](size_t, const Run& run) {
    Parameter& weight = parameters_[run.parameter];
    const auto moment = [&](size_t index) {
      return index < weight.moments.size() ? elements_of(weight.moments[index]) + run.first : nullptr;
    };
    cpu::update_weights({elements_of(weight.value) + run.first, elements_of(weight.sums.front()) + run.first,
                         moment(0), moment(1), static_cast<size_t>(run.count)},
                        factors);
  });
  for (Parameter& statistic : std::span(parameters_).subspan(weight_count_)) {
    if (!statistic.value) continue;
    for (float& element : statistic.value.mutable_data<float>())
      element /= static_cast<float>(group_.replicas());
    std::ranges::copy(statistic.value.bytes(), statistic.before.mutable_bytes().begin());
  }
}

void Parameters::discard() {
  for (Parameter& parameter : parameters_) {
    for (Tensor& sum : parameter.sums) std::ranges::fill(sum.mutable_bytes(), std::byte{0});
    if (parameter.before)
      std::ranges::copy(parameter.before.bytes(), parameter.value.mutable_bytes().begin());
  }
}

std::vector<Checkpoint::Entry> Parameters::gather(bool with_moments) {
  const auto moments_of = [&](size_t index) {
    return with_moments && index < weight_count_ ? moment_count_ : 0;
  };
  std::vector<ProcessGroup::Spread> spread;
  for (size_t index = 0; index < parameters_.size(); ++index) {
    const Parameter& parameter = parameters_[index];
    spread.push_back({parameter.value, &parameter.holders});
    for (int moment = 0; moment < moments_of(index); ++moment)
      spread.push_back({parameter.value ? parameter.moments[moment] : Tensor(), &parameter.holders});
  }
  const std::vector<Tensor> tensors = group_.gather(spread);
  std::vector<Checkpoint::Entry> entries;
  for (auto next = tensors.begin(); next != tensors.end(); next += 1 + std::ssize(entries.back().moments)) {
    entries.push_back(
        {parameters_[entries.size()].name, *next, {next + 1, next + 1 + moments_of(entries.size())}});
  }
  return entries;
}

}  // namespace skewline::train
