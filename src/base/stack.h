#pragma once

#include <optional>
#include <type_traits>

#include "base/function_ref.h"

namespace skewline {

/// Runs `work` on the calling thread, and on a stack of its own if that thread has little left. Nested
/// graphs, protobuf, oneDNN and ONNX Runtime together need more than a caller's small thread or fiber may
/// have.
void run_on_ample_stack(FunctionRef<void()> work);

/// The same, for work that has a result.
template <class Work>
auto on_ample_stack(const Work& work) {
  std::optional<std::invoke_result_t<Work>> result;
  run_on_ample_stack([&] { result.emplace(work()); });
  return std::move(result).value();
}

}  // namespace skewline
