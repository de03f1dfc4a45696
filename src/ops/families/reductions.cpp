#include "base/fail.h"
#include "ops/axes.h"
#include "ops/families/moments.h"

namespace skewline {
namespace {

void reduce(const OpView& op, std::span<Facts> out) {
  const bool keeps_axes = op.node.attributes.integer("keepdims", 1) != 0;
  out[0].dtype = op[0].dtype;
  const auto reduced = reduced_axes(op);
  if (!reduced) {
    if (keeps_axes && op[0].shape) out[0].shape = Shape(op[0].rank(), Dim::unknown());
    return;
  }
  out[0].shape.emplace();
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    if (!(*reduced)[axis] || keeps_axes) out[0].shape->push_back((*reduced)[axis] ? 1 : op[0].dim(axis));
  }
  if (op.node.is("ReduceProd") && op[0].dtype == DType::Int64 && op[0].elements && op[0].rank() == 1 &&
      (*reduced)[0]) {
    out[0].elements = {product(*op[0].elements)};
  }
}

void softmax(const OpView& op, std::span<Facts> out) {
  if (op[0].shape) softmax_axes(op);
  out[0] = {{op[0].dtype, op[0].shape}};
}

void normalization(const OpView& op, std::span<Facts> out) {
  const Facts& data = op[0];
  out[0] = {{op.node.is("RMSNormalization") ? op[1].dtype : data.dtype, data.shape}};
  for (Facts& statistic : out.subspan(1)) statistic.dtype = DType::Float32;
  if (!data.shape) return;
  const int64_t first = resolve_axis(op.node.attributes.integer("axis", -1), data.rank());
  for (size_t slot = 1; slot < op.input_count(); ++slot) {
    if (op.has(slot) && op[slot].sizes() && data.sizes() && !broadcasts_into(op[slot], data)) {
      fail("{} does not fit {}", op[slot].to_string(), data.to_string());
    }
  }
  for (Facts& statistic : out.subspan(1)) {
    if (op.node.attributes.integer("stash_type", 1) != 1) statistic.dtype = DType::BFloat16;
    statistic.shape = data.shape;
    std::fill(statistic.shape->begin() + first, statistic.shape->end(), 1);
  }
}

void like_data(const OpView& op, std::span<Facts> out) { out[0] = {{op[0].dtype, op[0].shape}}; }

void group_moments(const OpView& op, std::span<Facts> out) {
  Facts moment{{op[0].dtype, op[0].shape}};
  if (op[0].shape) {
    const int64_t axis = resolve_axis(op.node.attributes.integer("axis", 1), op[0].rank());
    for (int other = 1; other < op[0].rank(); ++other) {
      if (other != axis) (*moment.shape)[other] = 1;
    }
  }
  std::ranges::fill(out, moment);
}

void position_of_extreme(const OpView& op, std::span<Facts> out) {
  out[0] = {{DType::Int64, op[0].shape}};
  if (!op[0].shape) return;
  Shape& shape = *out[0].shape;
  const int64_t axis = resolve_axis(op.node.attributes.integer("axis", 0), op[0].rank());
  shape[axis] = 1;
  if (op.node.attributes.integer("keepdims", 1) == 0) shape.erase(shape.begin() + axis);
}

void top_k(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype, op[0].shape}};
  if (op[0].shape) {
    const auto given = op.has(1) ? op.dims("", 1) : Shape{op.node.attributes.integer("k", 0)};
    if (given && given->size() != 1) fail("its K has {} elements, not one", given->size());
    const Dim count = given ? given->front() : Dim::unknown();
    Dim& size = (*out[0].shape)[resolve_axis(op.node.attributes.integer("axis", -1), op[0].rank())];
    if (count.at_least(size + 1))
      fail("it cannot take {} of {} elements", count.to_string(), size.to_string());
    size = count;
  }
  out[1] = {{DType::Int64, out[0].shape}};
}

}  // namespace

std::vector<OpInfo> reduction_ops() {
  std::vector<OpInfo> ops = {
      {"Softmax", softmax},
      {"LogSoftmax", softmax},
      {"LayerNormalization", normalization},
      {"RMSNormalization", normalization},
      {"InstanceNormalization", like_data},
      {"GroupNormalization", like_data},
      {kGroupMoments, group_moments},
      {"MeanVarianceNormalization", like_data},
      {"CumSum", like_data},
      {"CumProd", like_data},
      {"ArgMax", position_of_extreme},
      {"ArgMin", position_of_extreme},
      {"TopK", top_k, Trait::None, slots(1)},
  };
  for (const std::string_view type :
       {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2",
        "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"}) {
    ops.push_back({type, reduce, Trait::Reduction, slots(1)});
  }
  return ops;
}

}  // namespace skewline
