#include "tools/costs/typical_request.h"

#include "base/fail.h"

namespace skewline {

TypicalRequest::TypicalRequest(const Signature& signature, const NamedSizes& hints, const Feed& sample,
                               const NamedSizes& forced)
    : sizes(signature.typical_sizes(hints)) {
  if (sample.empty()) {
    for (auto& [name, size] : sizes) {
      if (hints.contains(name)) continue;
      if (forced.contains(name))
        size = forced.at(name);
      else
        guessed.push_back(name);
    }
    return;
  }
  inputs = signature.bind(sample);
  for (size_t index = 0; const Port& port : signature.ports()) {
    if ((*inputs)[index++].kind() == Datum::Kind::None && port.declared.is_tensor())
      fail<InputError>("a typical request must also give the state '{}'", port.name);
  }
  for (const auto& [name, size] : signature.sizes_of(*inputs)) {
    if (hints.contains(name) && hints.at(name) != size)
      fail<OptionError>("the hint {}={} contradicts the request, in which that is {}", name, hints.at(name),
                        size);
    sizes[name] = size;
  }
}

}  // namespace skewline
