#include "partition/dataflow/chain.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace skewline {

ChainCutter::ChainCutter(const Dataflow& flow, const Units& units)
    : flow_(flow), units_(units), costs_(units.size()), inputs_(units.size()) {
  for (size_t node = 0; node < flow.nodes.size(); ++node) {
    const int unit = units.unit_of[node];
    costs_[unit] += flow.nodes[node].cost;
    std::ranges::copy_if(flow.nodes[node].inputs, std::back_inserter(inputs_[unit]), [&](int input) {
      const Dataflow::Tensor& tensor = flow.tensors[input];
      return tensor.producer == Dataflow::kNone ? tensor.is_weight : units.unit_of[tensor.producer] != unit;
    });
  }
}

std::vector<int> ChainCutter::fill_greedily(const std::vector<int>& order, double max_weight_bytes) const {
  std::vector<int> ends;
  std::vector<int> holder(flow_.tensors.size(), Dataflow::kNone);
  double held = 0;
  for (int place = 0, begin = 0; place < std::ssize(order);) {
    for (const int input : inputs_[order[place]]) {
      if (flow_.tensors[input].is_weight && std::exchange(holder[input], begin) != begin)
        held += flow_.tensors[input].bytes;
    }
    if (held <= max_weight_bytes) {
      ++place;
      continue;
    }
    if (place == begin) return {};
    ends.push_back(begin = place);
    held = 0;
  }
  ends.push_back(static_cast<int>(order.size()));
  return ends;
}

std::vector<int> ChainCutter::choose_places(const std::vector<int>& order, const StageLimits& limits) const {
  const int size = static_cast<int>(order.size());
  const int stretches = std::max(512, 4 * static_cast<int>(limits.speeds.size()));
  std::vector<int> ends;
  if (size <= 2 * stretches) {
    ends.resize(size);
    std::iota(ends.begin(), ends.end(), 1);
    return ends;
  }
  std::vector<int> place_of(size);
  for (int place = 0; place < size; ++place) place_of[order[place]] = place;
  std::vector<double> widths(size + 1);
  std::vector<bool> is_counted(flow_.tensors.size());
  for (int place = size; place-- > 0;) {
    for (const int input : inputs_[order[place]]) {
      const Dataflow::Tensor& tensor = flow_.tensors[input];
      if (tensor.is_weight || is_counted[input]) continue;
      is_counted[input] = true;
      widths[place_of[units_.unit_of[tensor.producer]]] += tensor.transfer;
      widths[place] -= tensor.transfer;
    }
  }
  std::partial_sum(widths.begin(), widths.end(), widths.begin());

  // These make sure that the weights fit if they can.
  ends = fill_greedily(order, limits.max_weight_bytes);
  const double share = std::accumulate(costs_.begin(), costs_.end(), 0.0) / stretches;
  double cost = 0;
  for (int place = 0, begin = 0; place < size; ++place) {
    cost += costs_[order[place]];
    const bool is_full =
        place + 1 == size || cost + costs_[order[place + 1]] > share || place + 1 - begin >= size / stretches;
    if (!is_full) continue;
    ends.push_back(static_cast<int>(std::min_element(&widths[begin], &widths[place + 1]) - widths.data()) +
                   1);
    begin = place + 1;
    cost = 0;
  }
  ends.push_back(size);
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  return ends;
}

void ChainCutter::make_blocks(const std::vector<int>& order, const std::vector<int>& ends) {
  blocks_.assign(ends.size(), {});
  reads_.clear();
  std::vector<int> block_of(order.size());
  std::vector<size_t> last_read(flow_.tensors.size(), SIZE_MAX);
  for (int index = 0, place = 0; index < std::ssize(ends); ++index) {
    const size_t first_read = reads_.size();
    for (; place < ends[index]; ++place) {
      block_of[order[place]] = index;
      blocks_[index].cost += costs_[order[place]];
      for (const int input : inputs_[order[place]]) {
        const Dataflow::Tensor& tensor = flow_.tensors[input];
        const int source = tensor.is_weight ? Dataflow::kNone : block_of[units_.unit_of[tensor.producer]];
        size_t& last = last_read[input];
        if (source == index || (last != SIZE_MAX && last >= first_read)) continue;
        if (last != SIZE_MAX)
          reads_[last].is_last = false;
        else if (!tensor.is_weight)
          blocks_[source].sent += tensor.transfer;
        last = reads_.size();
        reads_.push_back({input, source, true});
      }
    }
    blocks_[index].end = place;
    blocks_[index].end_of_reads = reads_.size();
  }
}

std::optional<ChainCutter::Cuts> ChainCutter::cut(const std::vector<int>& order, const StageLimits& limits,
                                                  double bound) {
  constexpr int64_t kStepsPerUnit = 50;
  work_ += kStepsPerUnit * std::ssize(order);
  make_blocks(order, choose_places(order, limits));
  const int stages = static_cast<int>(limits.speeds.size());
  const int size = static_cast<int>(blocks_.size());
  const double top_speed = std::ranges::max(limits.speeds);

  // For each end and each number of stages before it. Squares break ties, for the evenest loads.
  struct Best {
    double heaviest = HUGE_VAL;
    double squares = 0;
    int begin = 0;
  };
  std::vector<Best> table(static_cast<size_t>(size + 1) * (stages + 1));
  const auto best = [&](int end, int count) -> Best& {
    return table[static_cast<size_t>(end) * (stages + 1) + count];
  };
  const auto offer = [&](int begin, int end, int stage, double load) {
    const Best& before = best(begin, stage);
    const Best offered{std::max(before.heaviest, load), before.squares + load * load, begin};
    Best& held = best(end, stage + 1);
    if (offered.heaviest <= bound &&
        std::tie(offered.heaviest, offered.squares) < std::tie(held.heaviest, held.squares))
      held = offered;
  };
  best(0, 0).heaviest = 0;

  std::vector<int> taken_by(flow_.tensors.size(), Dataflow::kNone);
  std::vector<int> open_stages;
  for (int begin = 0; begin <= size; ++begin) {
    open_stages.clear();
    for (int stage = 0; stage < stages; ++stage) {
      if (best(begin, stage).heaviest == HUGE_VAL) continue;
      open_stages.push_back(stage);
      if (limits.may_be_empty) offer(begin, begin, stage, 0);
    }
    double cost = 0;
    double transfer = 0;
    double held = 0;
    size_t read = begin == 0 ? 0 : blocks_[begin - 1].end_of_reads;
    for (int last = begin; last < size && !open_stages.empty(); ++last) {
      cost += blocks_[last].cost;
      transfer += blocks_[last].sent;
      for (; read < blocks_[last].end_of_reads; ++read, ++work_) {
        const auto& [index, source, is_last] = reads_[read];
        const Dataflow::Tensor& tensor = flow_.tensors[index];
        if (source >= begin)
          transfer -= is_last ? tensor.transfer : 0;
        else if (std::exchange(taken_by[index], begin) != begin)
          (tensor.is_weight ? held : transfer) += tensor.is_weight ? tensor.bytes : tensor.transfer;
      }
      if (cost / top_speed > bound || held > limits.max_weight_bytes) break;
      for (const int stage : open_stages)
        offer(begin, last + 1, stage, cost / limits.speeds[stage] + transfer);
      work_ += std::ssize(open_stages);
    }
  }
  if (best(size, stages).heaviest == HUGE_VAL) return std::nullopt;

  Cuts cuts{std::vector<int>(order.size()), best(size, stages).heaviest};
  const auto place_of = [&](int block) { return block == 0 ? 0 : blocks_[block - 1].end; };
  for (int stage = stages, end = size; stage-- > 0;) {
    const int begin = best(end, stage + 1).begin;
    for (int place = place_of(begin); place < place_of(end); ++place) cuts.stages[order[place]] = stage;
    end = begin;
  }
  return cuts;
}

}  // namespace skewline
