#include "runtime/weight_stream.h"

#include "base/mapped_file.h"
#include "ir/tensor_storage.h"

namespace skewline {

WeightStream::WeightStream(const std::string& name, Trace& trace)
    : lane_({{{}, name}},
            {{{0, [this](Pipeline::Values&) { loaded_ = loads_[next_](); }, 1, "load weights"}}}, trace) {}

size_t WeightStream::add(Load load) {
  loads_.push_back(std::move(load));
  return loads_.size() - 1;
}

void WeightStream::start(size_t number) {
  loaded_.reset();
  next_ = number;
  pending_ = lane_.submit({}, static_cast<int64_t>(number));
}

std::unique_ptr<Program> WeightStream::take(size_t number) {
  // A round ends early if all its requests fail.
  if (pending_.valid() && next_ != number) std::exchange(pending_, {}).wait();
  if (!pending_.valid()) start(number);
  pending_.get();
  std::unique_ptr<Program> program = std::move(loaded_);
  start((number + 1) % loads_.size());
  return program;
}

void borrow_weights(Graph& graph) {
  graph.for_each_graph([](const Graph& inner) {
    for (Value* constant : inner.constants()) {
      const Tensor source = constant->tensor;
      if (const int steps = TensorStorage::recipe_steps(source); steps > 0) {
        constant->tensor = TensorStorage::deferred(
            source.dtype(), source.shape(), [source] { return TensorStorage::transient(source); }, steps);
      } else if (const MappedFile* file = TensorStorage::file(source)) {
        constant->tensor = TensorStorage::transient(source);
        file->prefetch(source.bytes());
      }
    }
  });
}

}  // namespace skewline
