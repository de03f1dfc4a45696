#pragma once

#include "ir/tensor_storage.h"

namespace skewline {

/// Copies the tensors that are views or that somebody else has too, and shares the rest with `datum`.
inline Datum exclusive_copy(const Datum& datum) {
  if (datum.kind() == Datum::Kind::Tensor)
    return TensorStorage::is_exclusive(datum.tensor()) ? datum : datum.tensor().clone();
  std::vector<Datum> items;
  for (const Datum& item : datum.items()) items.push_back(exclusive_copy(item));
  if (datum.kind() == Datum::Kind::Map) return Datum::map(items[0].tensor(), items[1].tensor());
  return datum.kind() == Datum::Kind::Sequence ? Datum::sequence(std::move(items)) : Datum();
}

}  // namespace skewline
