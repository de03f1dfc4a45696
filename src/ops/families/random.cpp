#include "base/fail.h"
#include "ir/dtype.h"
#include "ops/families/families.h"

namespace skewline {
namespace {

DType drawn_type(const OpView& op, DType absent) {
  const int64_t code = op.node.attributes.integer("dtype", static_cast<int64_t>(absent));
  if (code < 0 || code > static_cast<int64_t>(kLastDType)) fail("its dtype cannot be {}", code);
  return static_cast<DType>(code);
}

void of_given_shape(const OpView& op, std::span<Facts> out) {
  out[0] = {{drawn_type(op, DType::Float32), shape_from(op.node.attributes.integers("shape"))}};
}

void like_input(const OpView& op, std::span<Facts> out) {
  out[0] = {{drawn_type(op, op[0].dtype), op[0].shape}};
}

void multinomial(const OpView& op, std::span<Facts> out) {
  if (op[0].shape && op[0].rank() != 2) fail("{} is not a matrix", op[0].to_string());
  out[0] = {{drawn_type(op, DType::Int32), Shape{op[0].shape ? op[0].dim(0) : Dim::unknown(),
                                                 op.node.attributes.integer("sample_size", 1)}}};
}

}  // namespace

std::vector<OpInfo> random_ops() {
  return {
      {"RandomNormal", of_given_shape},  {"RandomUniform", of_given_shape}, {"RandomNormalLike", like_input},
      {"RandomUniformLike", like_input}, {"Bernoulli", like_input},         {"Multinomial", multinomial},
  };
}

}  // namespace skewline
