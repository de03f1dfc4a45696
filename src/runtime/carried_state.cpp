#include "runtime/carried_state.h"

#include "base/fail.h"
#include "compiler/signature.h"
#include "ir/tensor_storage.h"

namespace skewline {

Datum made_exclusive(const Datum& datum) {
  if (datum.kind() == Datum::Kind::Tensor)
    return TensorStorage::is_exclusive(datum.tensor()) ? datum : datum.tensor().clone();
  std::vector<Datum> items;
  for (const Datum& item : datum.items()) items.push_back(made_exclusive(item));
  if (datum.kind() == Datum::Kind::Map) return Datum::map(items[0].tensor(), items[1].tensor());
  return datum.kind() == Datum::Kind::Sequence ? Datum::sequence(std::move(items)) : Datum();
}

CarriedState::CarriedState(Port port, size_t input, size_t output)
    : port_(std::move(port)), input_(input), output_(output) {
  if (port_.fallback) state_ = port_.fallback;
}

void CarriedState::lend_to(std::vector<Datum>& values) const {
  if (values[input_].kind() != Datum::Kind::None) return;
  if (state_.kind() == Datum::Kind::None)
    fail<InputError>(
        "input '{}' is missing: it is carried, but the first request must give its initial value",
        port_.name);
  values[input_] = state_;
}

void CarriedState::check(const std::vector<Datum>& values) const {
  if (!fits(values[output_], port_.declared))
    fail("{} cannot be carried into '{}', which is {}", describe(values[output_]), port_.name,
         port_.declared.to_string());
}

}  // namespace skewline
