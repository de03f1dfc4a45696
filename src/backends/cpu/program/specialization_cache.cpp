#include "backends/cpu/program/specialization_cache.h"

namespace skewline::cpu {
namespace {

constexpr size_t kMostForEachRegion = 512;
constexpr size_t kMostBytes = size_t{64} << 20;

}  // namespace

std::vector<Tensor> SpecializationCache::run(const KernelSequence& sequence, std::span<const Tensor> inputs) {
  BufferPool& buffers = buffers_[&sequence];
  return specialize(sequence, inputs).run(inputs, &buffers);
}

void SpecializationCache::clear() {
  index_.clear();
  recent_.clear();
  cached_bytes_ = 0;
  buffers_.clear();
}

void SpecializationCache::make_key(const KernelSequence& sequence, std::span<const Tensor> inputs) {
  const auto append = [&](std::span<const std::byte> bytes) {
    key_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  key_.assign(1, device_.profile ? 'p' : '-');
  append(std::as_bytes(std::span<const KernelSequence* const>(std::array{&sequence})));
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    const Tensor& input = inputs[slot];
    key_ += static_cast<char>(input ? std::ssize(input.shape()) : -1);
    append(std::as_bytes(std::span(input.shape())));
    if (sequence.is_deciding[slot]) append(input.bytes());
  }
}

Specialization& SpecializationCache::specialize(const KernelSequence& sequence,
                                                std::span<const Tensor> inputs) {
  make_key(sequence, inputs);
  if (const auto found = index_.find(key_); found != index_.end()) {
    recent_.splice(recent_.begin(), recent_, found->second);
    return recent_.front().second;
  }
  recent_.emplace_front(std::piecewise_construct, std::forward_as_tuple(key_),
                        std::forward_as_tuple(sequence, inputs, device_));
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
  }
  return recent_.front().second;
}

}  // namespace skewline::cpu
