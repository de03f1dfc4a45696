#include "ir/facts.h"

#include "base/text.h"
#include "ir/dtype.h"
#include "ir/elements.h"

namespace skewline {

std::string Type::to_string() const {
  if (!container.empty()) return "container";
  if (!is_tensor()) return "unknown";
  return std::string(name_of(dtype)) + (shape ? skewline::to_string(*shape) : "[...]");
}

Facts Facts::of(const Tensor& constant) {
  Facts facts{{constant.dtype(), shape_from(constant.shape())}};
  facts.tensor = constant;
  if ((is_index(facts.dtype) || facts.dtype == DType::Bool) && constant.size() <= kMaxElements) {
    facts.elements = shape_from(integers_of(constant));
  }
  return facts;
}

std::optional<std::vector<int64_t>> Facts::integers() const {
  if (elements) return constants_of(*elements);
  if (tensor && is_integer(dtype)) return integers_of(tensor);
  return std::nullopt;
}

}  // namespace skewline
