#include "base/text.h"
#include "ops/axes.h"
#include "ops/checks.h"

namespace skewline {
namespace {

Shape unknown_shape(int rank) { return Shape(rank, Dim::unknown()); }

void transpose(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  if (const auto order = permutation_of(op)) {
    out[0].shape =
        op[0].shape ? permuted(*op[0].shape, *order) : unknown_shape(static_cast<int>(order->size()));
    // PyTorch's exports turn a table of pads.
    if (!op[0].elements || op[0].elements->empty() || *order != Ints{1, 0}) return;
    const int64_t columns = op[0].dim(1).value();
    out[0].elements.emplace();
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < op[0].dim(0).value(); ++row)
        out[0].elements->push_back((*op[0].elements)[row * columns + column]);
    }
  }
}

void follow_concatenated(const OpView& op, Facts& result) {
  std::vector<Dim> elements;
  for (size_t slot = 0; slot < op.input_count(); ++slot) {
    const auto part = op[slot].rank() == 1 ? op.dims("", slot) : std::nullopt;
    if (!part || elements.size() + part->size() > Facts::kMaxElements) return;
    elements.insert(elements.end(), part->begin(), part->end());
  }
  result.elements = std::move(elements);
}

void concat(const OpView& op, std::span<Facts> out) {
  std::optional<Shape>& shape = out[0].shape;
  int64_t axis = 0;
  Dim length = 0;
  for (size_t slot = 0; slot < op.input_count(); ++slot) {
    const Facts& part = op[slot];
    if (part.is_tensor()) out[0].dtype = part.dtype;
    if (!part.shape) {
      length = Dim::unknown();
      continue;
    }
    if (!shape) shape = part.shape;
    const auto mismatch = [&] {
      fail("shapes {} and {} cannot be joined", to_string(*shape), to_string(*part.shape));
    };
    if (part.shape->size() != shape->size()) mismatch();
    axis = resolve_axis(op.node.attributes.integer("axis", 1), part.rank());
    length = length + part.dim(axis);
    for (int other = 0; other < part.rank(); ++other) {
      if (other == axis || !part.dim(other).is_constant()) continue;
      if ((*shape)[other].differs_from(part.dim(other))) mismatch();
      (*shape)[other] = part.dim(other);
    }
  }
  if (shape) (*shape)[axis] = length;
  if (out[0].dtype == DType::Int64 || out[0].dtype == DType::Int32) follow_concatenated(op, out[0]);
}

std::vector<Dim> split_sizes(const OpView& op, const Dim& length, int64_t count) {
  if (op.has(1) || op.node.attributes.find("split")) {
    const auto listed = op.dims("split", 1);
    if (!listed) return unknown_shape(static_cast<int>(count));
    if (!listed->empty()) {
      Dim total = 0;
      for (const Dim& size : *listed) total = total + size;
      if (std::ssize(*listed) != count || total.differs_from(length))
        fail("sizes {} do not split {} into {}", to_string(*listed), length.to_string(), count);
      return *listed;
    }
  }
  // Only with `num_outputs` may the last part be shorter.
  if (!op.node.attributes.find("num_outputs")) {
    if (length.is_constant() && length.value() % count != 0)
      fail("{} does not split into {} equal parts", length.value(), count);
    return std::vector<Dim>(count, Dim::floor_divide(length, count));
  }
  std::vector<Dim> sizes(count, Dim::floor_divide(length + (count - 1), count));
  sizes.back() = length - sizes.front() * (count - 1);
  return sizes;
}

void split(const OpView& op, std::span<Facts> out) {
  for (Facts& part : out) part = {{op[0].dtype, op[0].shape}};
  if (!op[0].shape) return;
  const int64_t axis = resolve_axis(op.node.attributes.integer("axis", 0), op[0].rank());
  const std::vector<Dim> sizes = split_sizes(op, op[0].dim(axis), std::ssize(out));
  for (size_t index = 0; index < out.size(); ++index) (*out[index].shape)[axis] = sizes[index];
}

void slice(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  if (op[0].shape) out[0].shape = unknown_shape(op[0].rank());
  const auto ranges = slice_ranges(op);
  if (!ranges) return;
  for (size_t axis = 0; axis < ranges->size(); ++axis) (*out[0].shape)[axis] = (*ranges)[axis].count;
  if (!op[0].elements || op[0].elements->empty() || ranges->empty()) return;
  const SliceRange& range = ranges->front();
  if (!range.start.is_constant() || !range.count.is_constant()) return;
  int64_t width = 1;
  for (int axis = 1; axis < op[0].rank(); ++axis) {
    if ((*ranges)[axis].step != 1 || (*ranges)[axis].count != op[0].dim(axis)) return;
    width *= op[0].dim(axis).value();
  }
  out[0].elements.emplace();
  for (int64_t i = 0; i < range.count.value(); ++i) {
    const auto row = op[0].elements->begin() + (range.start.value() + i * range.step) * width;
    out[0].elements->insert(out[0].elements->end(), row, row + width);
  }
}

void gather(const OpView& op, std::span<Facts> out) {
  const Facts& data = op[0];
  const Facts& indices = op[1];
  out[0].dtype = data.dtype;
  if (!data.shape || !indices.shape) return;
  const int64_t axis = resolve_axis(op.node.attributes.integer("axis", 0), data.rank());
  Shape shape = *data.shape;
  shape.insert(shape.erase(shape.begin() + axis), indices.shape->begin(), indices.shape->end());
  out[0].shape = std::move(shape);
  if (!data.elements || !indices.elements || data.rank() != 1) return;
  const int64_t length = std::ssize(*data.elements);
  out[0].elements.emplace();
  for (const Dim& index : *indices.elements) {
    const bool is_valid = index.is_constant() && index.value() >= -length && index.value() < length;
    out[0].elements->push_back(is_valid ? (*data.elements)[(index.value() + length) % length]
                                        : Dim::unknown());
  }
}

void gather_elements(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype, op[1].shape}};
  if (!op[0].shape || !op[1].shape) return;
  const int64_t axis = resolve_axis(op.node.attributes.integer("axis", 0), op[0].rank());
  bool fits = op[0].rank() == op[1].rank();
  for (int other = 0; fits && other < op[0].rank(); ++other)
    fits = other == axis || !op[1].dim(other).at_least(op[0].dim(other) + 1);
  if (!fits) fail("indices {} do not fit {}", op[1].to_string(), op[0].to_string());
}

void gather_nd(const OpView& op, std::span<Facts> out) {
  const Facts& data = op[0];
  const Facts& indices = op[1];
  out[0].dtype = data.dtype;
  if (!data.shape || !indices.shape) return;
  const auto mismatch = [&] { fail("indices {} do not fit {}", indices.to_string(), data.to_string()); };
  const int64_t batch = op.node.attributes.integer("batch_dims", 0);
  if (batch < 0 || batch >= std::min(data.rank(), indices.rank())) mismatch();
  if (!indices.dim(-1).is_constant()) return;
  if (indices.dim(-1).value() > data.rank() - batch) mismatch();
  for (int axis = 0; axis < batch; ++axis) {
    if (indices.dim(axis).differs_from(data.dim(axis))) mismatch();
  }
  Shape shape(indices.shape->begin(), indices.shape->end() - 1);
  shape.insert(shape.end(), data.shape->begin() + batch + indices.dim(-1).value(), data.shape->end());
  out[0].shape = std::move(shape);
}

void expand(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  const auto target = op.dims("", 1);
  if (!target || !op[0].shape) return;
  out[0].shape = broadcast_shapes(*op[0].shape, *target);
  const Dim count = product(*out[0].shape);
  if (op[0].elements && op[0].elements->size() == 1 && count.is_constant() && count.at_least(0) &&
      count.value() <= Facts::kMaxElements) {
    out[0].elements.emplace(count.value(), op[0].elements->front());
  }
}

void tile(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype, op[0].shape}};
  if (!op[0].shape) return;
  const Shape repeats = op.dims("", 1).value_or(unknown_shape(op[0].rank()));
  if (std::ssize(repeats) != op[0].rank())
    fail("it has {} repeats for {}", repeats.size(), op[0].to_string());
  for (size_t axis = 0; axis < repeats.size(); ++axis)
    (*out[0].shape)[axis] = (*op[0].shape)[axis] * repeats[axis];
}

void pad(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype, op[0].shape}};
  const int rank = op[0].rank();
  if (rank < 0) return;
  const Shape amounts = pad_amounts(op).value_or(unknown_shape(2 * rank));
  for (int axis = 0; axis < rank; ++axis)
    (*out[0].shape)[axis] = op[0].dim(axis) + amounts[axis] + amounts[axis + rank];
}

void trilu(const OpView& op, std::span<Facts> out) {
  if (op[0].shape && op[0].rank() < 2) fail("{} is not a matrix", op[0].to_string());
  out[0] = {{op[0].dtype, op[0].shape}};
}

void like_data(const OpView& op, std::span<Facts> out) { out[0] = {{op[0].dtype, op[0].shape}}; }

}  // namespace

std::vector<OpInfo> movement_ops() {
  return {
      {"Transpose", transpose},
      {"Concat", concat},
      {"Split", split, Trait::None, slots(1)},
      {"Slice", slice, Trait::None, slots(1, 2, 3, 4)},
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"Expand", expand, Trait::None, slots(1)},
      {"Tile", tile, Trait::None, slots(1)},
      {"Pad", pad, Trait::None, slots(1, 3)},
      {"Trilu", trilu},
      {"ScatterND", like_data},
      {"ScatterElements", like_data},
      {"TensorScatter", like_data},
      {kPositiveSizes, like_data},
  };
}

}  // namespace skewline
