#pragma once

#include <core/session/onnxruntime_c_api.h>

#include <vector>

#include "base/function_ref.h"
#include "skewline/tensor.h"

namespace skewline::plugin {

/// The ONNX Runtime that has loaded the plugin. Its C++ wrapper is of no use here: that knows one runtime for
/// the whole library, and the `ort` backend may have opened another.
class Host {
 public:
  explicit Host(const OrtApi& api) : api_(&api) {}

  const OrtApi* operator->() const { return api_; }

  /// Throws an Error if the call has failed.
  void check(OrtStatus* status) const;

  /// For a call from the host, which takes a status for an exception.
  OrtStatus* status_of(FunctionRef<void()> work) const noexcept;

  /// Calls a function whose last parameter receives its result.
  template <class Result>
  Result get(auto function, auto... arguments) const {
    Result result{};
    check((api_->*function)(arguments..., &result));
    return result;
  }

  /// Calls the two functions that count and copy what `owner` has.
  template <class Item>
  std::vector<Item> list(auto count, auto copy, const auto* owner) const {
    std::vector<Item> items(get<size_t>(count, owner));
    if (!items.empty()) check((api_->*copy)(owner, items.data(), items.size()));
    return items;
  }

  /// Numbers stay where they are.
  Tensor view(const OrtValue* value) const;

 private:
  const OrtApi* api_;
};

}  // namespace skewline::plugin
