#pragma once

#include <span>

#include "backends/ort/library.h"
#include "device/device.h"
#include "skewline/tensor.h"

namespace skewline::ort {

/// The memory of a provider, as one session uses it. Values there are `DeviceTensor`s, which any session on
/// the same device takes.
class ProviderMemory {
 public:
  /// The session must outlive it. `inputs` and `outputs` are the names of the program's ports.
  ProviderMemory(const Provider& provider, const Ort::Session& session, std::span<const std::string> inputs,
                 std::span<const std::string> outputs, std::span<const DType> output_types);

  /// What the session wants on the host, such as a shape, stays there.
  Datum upload(size_t input, const Datum& value) const;

  /// Where the session is to leave an output.
  const OrtMemoryInfo* place_of(size_t output) const { return outputs_[output] ? outputs_[output] : host_; }
  /// For what it left there.
  Datum adopt(size_t output, Ort::Value value) const;

  /// Null for a value on the host.
  static const Ort::Value* value_behind(const Datum& datum);
  /// Something of the value's type and shape, whose elements must not be read.
  static Datum outline_of(const Datum& datum);

 private:
  class Link;
  class Resident;

  std::shared_ptr<Link> link_;
  const OrtMemoryInfo* host_;
  /// By port. Null for one on the host.
  std::vector<const OrtMemoryInfo*> inputs_;
  std::vector<const OrtMemoryInfo*> outputs_;
};

}  // namespace skewline::ort
