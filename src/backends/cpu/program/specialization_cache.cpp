#include "backends/cpu/program/specialization_cache.h"

#include "backends/cpu/program/keys.h"

namespace skewline::cpu {
namespace {

constexpr size_t kMostForEachRegion = 512;
constexpr size_t kMostBytes = size_t{64} << 20;
constexpr size_t kMostBytesOfPlans = size_t{48} << 20;
/// An evicted specialization leaves its plans in the table, and some hold more than they can tell, as
/// oneDNN's do.
constexpr size_t kMostEvictedForEachRegion = 64;

}  // namespace

std::vector<Tensor> SpecializationCache::run(const KernelSequence& sequence, std::span<const Tensor> inputs) {
  BufferPool& buffers = buffers_[&sequence];
  return specialize(sequence, inputs).run(inputs, &buffers);
}

void SpecializationCache::clear() {
  forget_plans();
  buffers_.clear();
}

void SpecializationCache::forget_plans() {
  index_.clear();
  recent_.clear();
  cached_bytes_ = 0;
  evicted_ = 0;
  table_ = {};
}

void SpecializationCache::make_key(const KernelSequence& sequence, std::span<const Tensor> inputs) {
  key_.assign(1, device_.profile ? 'p' : '-');
  append_to_key(key_, reinterpret_cast<uintptr_t>(&sequence));
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    const Tensor& input = inputs[slot];
    key_ += static_cast<char>(input ? std::ssize(input.shape()) : -1);
    append_to_key(key_, std::span(input.shape()));
    if (sequence.is_deciding[slot]) append_to_key(key_, input.bytes());
  }
}

Specialization& SpecializationCache::specialize(const KernelSequence& sequence,
                                                std::span<const Tensor> inputs) {
  make_key(sequence, inputs);
  if (const auto found = index_.find(key_); found != index_.end()) {
    recent_.splice(recent_.begin(), recent_, found->second);
    return recent_.front().second;
  }
  // However large they are, there is room for one of each region.
  if ((recent_.size() > buffers_.size() && table_.footprint() > kMostBytesOfPlans) ||
      evicted_ > kMostEvictedForEachRegion * buffers_.size())
    forget_plans();
  // One that fails leaves plans too.
  ++evicted_;
  recent_.emplace_front(std::piecewise_construct, std::forward_as_tuple(key_),
                        std::forward_as_tuple(sequence, inputs, table_, device_));
  --evicted_;
  index_[recent_.front().first] = recent_.begin();
  const auto bytes_of = [](const Recent::value_type& entry) {
    return entry.first.size() + entry.second.footprint();
  };
  cached_bytes_ += bytes_of(recent_.front());
  while (recent_.size() > kMostForEachRegion * buffers_.size() ||
         (recent_.size() > buffers_.size() && cached_bytes_ > kMostBytes)) {
    cached_bytes_ -= bytes_of(recent_.back());
    index_.erase(recent_.back().first);
    recent_.pop_back();
    ++evicted_;
  }
  return recent_.front().second;
}

}  // namespace skewline::cpu
