#pragma once

#include <list>
#include <map>
#include <string>
#include <unordered_map>

#include "backends/cpu/program/specialization.h"

namespace skewline::cpu {

/// Runs the regions of one program, and keeps the specializations that were used last.
class SpecializationCache {
 public:
  explicit SpecializationCache(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  /// The sequence must outlive the cache.
  std::vector<Tensor> run(const KernelSequence& sequence, std::span<const Tensor> inputs);
  void clear();

  size_t size() const { return recent_.size(); }
  size_t plan_count() const { return table_.plan_count(); }

 private:
  using Recent = std::list<std::pair<std::string, Specialization>>;

  void forget_plans();
  void make_key(const KernelSequence& sequence, std::span<const Tensor> inputs);
  Specialization& specialize(const KernelSequence& sequence, std::span<const Tensor> inputs);

  Device& device_;
  /// It has an entry for each sequence that has run.
  std::map<const KernelSequence*, BufferPool> buffers_;
  PlanTable table_;
  Recent recent_;
  std::unordered_map<std::string_view, Recent::iterator> index_;
  size_t cached_bytes_ = 0;
  /// Since the table was new.
  size_t evicted_ = 0;
  /// A member, so that a request does not allocate one.
  std::string key_;
};

}  // namespace skewline::cpu
