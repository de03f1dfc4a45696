#pragma once

#define ORT_API_MANUAL_INIT
#include <core/session/onnxruntime_cxx_api.h>

namespace skewline::ort {

/// The newest opset of ONNX's own domain that the library loads.
inline constexpr int kNewestOpset = 25;

/// Opens ONNX Runtime on the first call, which must come before any other use of its API. Unless
/// `choose_onnx_runtime` has named a build, the variable SKEWLINE_ORT_LIBRARY may.
Ort::Env& environment();

}  // namespace skewline::ort
