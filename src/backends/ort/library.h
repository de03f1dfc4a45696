#pragma once

#define ORT_API_MANUAL_INIT
#include <core/session/onnxruntime_cxx_api.h>

namespace skewline::ort {

/// The newest opset of ONNX's own domain that the library loads.
inline constexpr int kNewestOpset = 25;

/// Opens ONNX Runtime on the first call, which must come before any other use of its API. The variable
/// SKEWLINE_ORT_LIBRARY names another build than the one we were built with.
const Ort::Env& environment();

}  // namespace skewline::ort
