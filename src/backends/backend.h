#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "backends/weight_store.h"
#include "device/device.h"
#include "ir/module.h"
#include "ops/evaluator.h"

namespace skewline {

/// A part of a model, ready to run on its device.
class Program {
 public:
  virtual ~Program() = default;

  /// Inputs and outputs are in the order of the part's graph. An output may share its elements with an input
  /// or with a weight. A failure leaves the program usable.
  virtual std::vector<Datum> run(std::span<const Datum> inputs) = 0;

  /// Where its device has memory of its own, this copies the value of an input there, and gives a handle on a
  /// `DeviceTensor`. `run` then takes and gives such handles too. Any thread may ask, also during a run.
  virtual Datum upload(size_t /*input*/, const Datum& value) { return value; }
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;
  virtual bool supports(const Node& node) const = 0;

  /// Whether the backend must see this input's elements before it starts a part.
  virtual bool plans_on(const Node& /*node*/, size_t /*slot*/) const { return false; }

  /// Rewrites the nodes that are assigned to it, under the number `id`, into the form that it runs best.
  virtual void lower(Module& /*module*/, int /*id*/, const Evaluator& /*evaluator*/) const {}

  /// Tells the bytes that a lowered node's `constants` take while it is loaded, packed or not, without
  /// reading them.
  virtual size_t loaded_bytes(const Node& /*node*/, std::span<Value* const> constants) const {
    size_t bytes = 0;
    for (const Value* constant : constants) bytes += constant->tensor.byte_size();
    return bytes;
  }

  /// `part` has been lowered. The device must outlive the program. Programs that are given the same store
  /// share their packed weights.
  virtual std::unique_ptr<Program> compile(Module part, Device& device, const WeightStore& store) const = 0;
};

/// Our own kernels.
const Backend& cpu_backend();

/// ONNX Runtime, which is asked to run anything. Its library is opened when the first part is compiled.
const Backend& ort_backend();

/// Runs each node by itself in ONNX Runtime, with no rewrite. Where the library is wrong, it calls our
/// kernels.
std::unique_ptr<Program> compile_for_reference(Module model, Device& device);

/// Folds on our kernels alone.
const Evaluator& backend_evaluator();

}  // namespace skewline
