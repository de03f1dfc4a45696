#include "training/batches.h"

#include <numeric>

#include "autodiff/objective.h"
#include "base/memory.h"
#include "base/text.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/random.h"

namespace skewline::train {
namespace {

/// Keeps the order of examples apart from the masks of dropout.
constexpr uint64_t kShufflingStream = UINT64_MAX - 1;

/// Applies `take` to each array that has examples.
Feed some_of(const Feed& data, FunctionRef<Tensor(const Tensor& all, size_t example_bytes)> take) {
  Feed some;
  for (const auto& [name, datum] : data) {
    const Tensor& all = datum.tensor();
    some[name] = all.shape().empty() ? all : take(all, all.byte_size() / all.shape().front());
  }
  return some;
}

Sizes with_examples(Sizes shape, int64_t count) {
  shape.front() = count;
  return shape;
}

int64_t count_labels(const Tensor& labels, const std::string& name, std::optional<int64_t> classes) {
  const std::span<const int64_t> all = labels.data<int64_t>();
  const auto wrong = std::ranges::find_if(all, [&](int64_t label) {
    return label != kIgnoredLabel && (label < 0 || (classes && label >= *classes));
  });
  if (wrong != all.end())
    fail<InputError>("'{}' holds the label {}; classes count from 0{}, and {} is ignored", name, *wrong,
                     classes ? text(" to {}", *classes - 1) : "", kIgnoredLabel);
  return std::ssize(all) - std::ranges::count(all, kIgnoredLabel);
}

}  // namespace

int64_t count_examples(const Feed& data) {
  const std::string* first = nullptr;
  int64_t count = 0;
  for (const auto& [name, datum] : data) {
    if (datum.kind() != Datum::Kind::Tensor || !is_byte_sized(datum.tensor().dtype()))
      fail<InputError>("'{}' is {}, which cannot be divided into examples", name, describe(datum));
    if (datum.tensor().shape().empty()) continue;
    const int64_t own = datum.tensor().shape().front();
    if (first && own != count)
      fail<InputError>("'{}' has {} examples along its first axis, but '{}' has {}", name, own, *first,
                       count);
    first = &name;
    count = own;
  }
  if (count == 0) fail<InputError>("there are no examples to train on");
  return count;
}

Shuffler::Shuffler(const Feed& data, int64_t batch_size, int64_t seed)
    : data_(data),
      batch_size_(batch_size),
      key_(random_bits(seed, kShufflingStream)),
      order_(count_examples(data)) {}

int64_t Shuffler::steps_per_epoch() const { return divide_up(std::ssize(order_), batch_size_); }

Feed Shuffler::batch(int64_t step) {
  if (std::exchange(epoch_, step / steps_per_epoch()) != step / steps_per_epoch()) {
    // The standard library's shuffle differs between its versions.
    std::iota(order_.begin(), order_.end(), 0);
    for (size_t index = 1; index < order_.size(); ++index)
      std::swap(order_[index], order_[random_bits(random_bits(key_, epoch_), index) % (index + 1)]);
  }
  const int64_t first = step % steps_per_epoch() * batch_size_;
  const int64_t count = std::min(batch_size_, std::ssize(order_) - first);
  return some_of(data_, [&](const Tensor& all, size_t bytes) {
    Tensor some(all.dtype(), with_examples(all.shape(), count));
    for (int64_t index = 0; index < count; ++index)
      std::ranges::copy(all.bytes().subspan(order_[first + index] * bytes, bytes),
                        some.mutable_bytes().data() + index * bytes);
    return some;
  });
}

std::vector<MicroBatch> divide_batch(const ForwardPass& forward, const Feed& given, int64_t count) {
  Feed batch = given;
  const int64_t examples = count_examples(batch);
  const std::string target = forward.loss == Loss::OfModel ? "" : forward.signature->ports().back().name;
  // Labels come in any integer type.
  if (const auto labels = batch.find(target); forward.loss == Loss::CrossEntropy && labels != batch.end() &&
                                              is_integer(labels->second.tensor().dtype()))
    labels->second = Tensor::of(labels->second.tensor().shape(), integers_of(labels->second.tensor()));

  count = std::min(count, examples);
  std::vector<MicroBatch> pieces;
  int64_t terms = 0;
  for (int64_t index = 0, first = 0; index < count; ++index) {
    const int64_t own = divide_up(examples - first, count - index);
    const Feed piece = some_of(batch, [&](const Tensor& all, size_t bytes) {
      return Tensor::view(all.dtype(), with_examples(all.shape(), own), all.bytes().data() + first * bytes,
                          std::make_shared<Tensor>(all));
    });
    first += own;
    pieces.push_back(
        {forward.signature->bind(piece), static_cast<float>(own) / static_cast<float>(examples)});
    if (forward.loss == Loss::OfModel) continue;
    const Tensor& wanted = piece.at(target).tensor();
    terms +=
        forward.loss == Loss::CrossEntropy ? count_labels(wanted, target, forward.classes) : wanted.size();
  }
  // Our own losses are sums.
  for (MicroBatch& piece : pieces) {
    if (forward.loss != Loss::OfModel) piece.share = 1 / static_cast<float>(std::max<int64_t>(terms, 1));
  }
  return pieces;
}

std::vector<Datum> inputs_of(const ForwardPass& forward, const MicroBatch& piece, uint64_t key) {
  std::vector<Datum> values(forward.module.graph->input_ports().size());
  for (size_t input = 0; input < forward.fed_inputs.size(); ++input)
    values[forward.fed_inputs[input]] = piece.inputs[input];
  values[forward.key_input] = Tensor::of<int64_t>({}, {static_cast<int64_t>(key)});
  values[forward.share_input] = Tensor::of<float>({}, {piece.share});
  return values;
}

double loss_of(const ForwardPass& forward, const MicroBatch& piece, const std::vector<Datum>& results) {
  const Datum& wanted = results[ForwardPass::kShapeOutput];
  if (forward.loss != Loss::OfModel && wanted.kind() != Datum::Kind::None &&
      integers_of(wanted.tensor()) != piece.inputs.back().tensor().shape())
    fail<InputError>("input '{}': expected the shape [{}], but got {}",
                     forward.signature->ports().back().name, join(integers_of(wanted.tensor())),
                     describe(piece.inputs.back()));
  const Datum& sum = results[ForwardPass::kLossOutput];
  return sum.kind() == Datum::Kind::None ? 0 : single_number(sum.tensor()).value() * piece.share;
}

}  // namespace skewline::train
