#pragma once

#include "backends/backend.h"
#include "quantize/requests.h"

// Runs models on the calibration data. Each node runs as it is written, so what is measured is the model's
// own meaning and no runtime's rewrite of it.
namespace skewline::quantizer {

/// Runs the float model on every request, and passes the elements of `values`, in their order. Throws if one
/// is not finite.
void observe(const Module& model, const std::vector<Value*>& values, const Requests& requests, Device& device,
             FunctionRef<void(const std::vector<Tensor>&)> visit);

/// Compares quantized models with the float one.
class Judge {
 public:
  Judge(const Module& model, const Requests& requests, Device& device);

  /// The relative error of each output over the first `count` requests. Outputs that hold no floats count
  /// only where none does.
  std::map<std::string, double> errors_of(const Module& quantized, std::string_view activity, int64_t count);

 private:
  const Module& model_;
  const Requests& requests_;
  Device& device_;
  std::unique_ptr<Program> reference_;
};

}  // namespace skewline::quantizer
