#include "backends/result_check.h"

#include "base/fail.h"

namespace skewline {

ResultCheck::ResultCheck(const Graph& part) : input_count_(part.input_ports().size()) {
  std::vector<Value*> ports = part.inputs();
  for (Value* output : part.outputs()) {
    ports.push_back(output);
    results_.push_back({*output, output->producer() ? output->producer()->describe() : "an output"});
  }
  for (size_t port = 0; port < ports.size(); ++port) {
    for (int axis = 0; axis < ports[port]->rank(); ++axis) {
      const Dim& dim = ports[port]->dim(axis);
      // A formula in named sizes says more than a result does of itself.
      bool is_named = true;
      dim.estimate([&](const std::string& name) {
        return is_named = is_named && !name.empty() && places_.contains(Dim::named(name));
      });
      if (!dim.is_constant() && !dim.is_unknown() && (port < input_count_ || !is_named))
        places_.try_emplace(dim, port, axis);
    }
  }
}

/// Nothing where it cannot be told.
std::optional<int64_t> ResultCheck::size_of(const Dim& dim, std::span<const Datum> inputs,
                                            std::span<const Datum> results) const {
  if (dim.is_constant()) return dim.value();
  if (const auto found = places_.find(dim); found != places_.end()) {
    const auto [port, axis] = found->second;
    const Datum& datum = port < input_count_ ? inputs[port] : results[port - input_count_];
    if (datum.kind() != Datum::Kind::Tensor || axis >= std::ssize(datum.tensor().shape()))
      return std::nullopt;
    return datum.tensor().shape()[axis];
  }
  if (dim.is_unknown() || dim.name()) return std::nullopt;
  // An estimate is exact unless a size is 0, which broadcasts to less than the larger.
  bool is_exact = true;
  const double size = dim.estimate([&](const std::string& name) {
    const int64_t factor = size_of(Dim::named(name), inputs, results).value_or(0);
    is_exact = is_exact && factor > 0;
    return static_cast<double>(factor);
  });
  return is_exact ? std::optional(static_cast<int64_t>(size)) : std::nullopt;
}

std::optional<ResultCheck::Misfit> ResultCheck::first_misfit(std::span<const Datum> inputs,
                                                             std::span<const Datum> results) const {
  for (size_t index = 0; index < results_.size(); ++index) {
    const Type& type = results_[index].type;
    if (!type.is_tensor()) continue;
    if (results[index].kind() != Datum::Kind::Tensor) return Misfit{index, "no tensor", type.to_string()};
    const Tensor& tensor = results[index].tensor();
    bool fits = tensor.dtype() == type.dtype && (!type.shape || type.rank() == std::ssize(tensor.shape()));
    for (int axis = 0; fits && axis < type.rank(); ++axis)
      fits = size_of(type.dim(axis), inputs, results).value_or(tensor.shape()[axis]) == tensor.shape()[axis];
    if (fits) continue;
    Type expected = type;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (const auto size = size_of(type.dim(axis), inputs, results)) (*expected.shape)[axis] = *size;
    }
    return Misfit{index, Type{tensor.dtype(), shape_from(tensor.shape())}.to_string(), expected.to_string()};
  }
  return std::nullopt;
}

void ResultCheck::operator()(std::span<const Datum> inputs, std::span<const Datum> results) const {
  if (const std::optional<Misfit> misfit = first_misfit(inputs, results)) {
    const auto& [type, producer] = results_[misfit->result];
    fail("{}: its result is {}, but {} was inferred", producer, misfit->found, type.to_string());
  }
}

}  // namespace skewline
