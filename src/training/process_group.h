#pragma once

#include <optional>

#include "distributed/communicator.h"
#include "formats/checkpoint.h"
#include "planner/training/training_steps.h"
#include "skewline/trainer.h"

namespace skewline::train {

/// Who runs which stage: the devices of this process, or the ranks of an MPI job, each with one stage of one
/// replica. Alone, every joint action is trivial.
class ProcessGroup {
 public:
  explicit ProcessGroup(const TrainOptions& options);

  /// Null unless it is an MPI job.
  Transport* transport() { return ranks_.get(); }
  int rank() const { return ranks_ ? ranks_->rank() : 0; }
  int size() const { return ranks_ ? ranks_->size() : 1; }
  int stages() const { return stages_; }
  int replicas() const { return ranks_ ? size() / stages_ : 1; }
  int replica() const { return rank() / stages_; }
  int rank_of(int replica, int stage) const { return ranks_ ? replica * stages_ + stage : 0; }
  bool runs(int stage) const { return rank_of(replica(), stage) == rank(); }

  /// The devices of this process, and which of them runs each stage that it has.
  const std::vector<DeviceSpec>& devices() const { return layout_.devices; }
  const std::vector<size_t>& device_of_stage() const { return layout_.device_of_stage; }
  const DeviceLayout& layout() const { return layout_; }
  /// All the threads of this process, for what is done while the pipeline is empty.
  DeviceSpec whole_device() const;
  Pipeline pipeline() const { return pipeline_; }
  /// It is set in an MPI job.
  std::optional<RankPlace> place() const {
    return ranks_ ? std::optional(RankPlace{rank_of(replica(), 0), rank() % stages_}) : std::nullopt;
  }
  std::vector<double> speeds() const { return ranks_ ? std::vector<double>(stages_, 1) : layout_.speeds(); }

  // Each rank reads its own copies, and a difference would silently train nonsense.
  void require_same(std::string_view what, const std::string& own);
  void require_same_model(const ModelSource& model);
  void require_same_start(const Checkpoint& start);
  void require_same_step(int64_t step, int64_t total, const Feed& batch);

  /// If `work` throws on any rank, it throws on all.
  void agree(FunctionRef<void()> work);
  /// Sums each number over the ranks, in their order.
  void sum(std::vector<double>& numbers);

  /// A tensor of which some ranks, in ascending order, have a copy. It is empty on the others.
  struct Spread {
    Tensor tensor;
    const std::vector<int>* holders;
  };
  /// Makes each copy the sum of all. Every holder sums one slice, in the order of the ranks, so that all get
  /// the same bits.
  void sum(std::vector<Spread> tensors);
  /// Rank 0 gets them all, from their first holders.
  std::vector<Tensor> gather(const std::vector<Spread>& tensors);

 private:
  void interleave_stages(const TrainOptions& options);

  Pipeline pipeline_;
  std::shared_ptr<Communicator> ranks_;
  DeviceLayout layout_;
  int stages_ = 1;
};

}  // namespace skewline::train
