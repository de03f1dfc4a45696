#pragma once

#include "base/fail.h"
#include "base/function_ref.h"
#include "skewline/c_api.h"
#include "skewline/language_model.h"

struct SkewlineTensor {
  skewline::Tensor tensor;
};

// What all functions of the C API do with their arguments and their failures.
namespace skewline::c_api {

/// No exception may reach a caller in C.
SkewlineError* error_of(FunctionRef<void()> work) noexcept;

template <class T>
T* required(T* pointer, const char* parameter) {
  if (!pointer) fail<InputError>("'{}' is NULL", parameter);
  return pointer;
}

/// An empty array needs no address.
template <class T>
std::span<T> required(T* items, size_t count, const char* parameter) {
  return count == 0 ? std::span<T>() : std::span(required(items, parameter), count);
}

/// Leaves in `result` a new handle that holds what `make` returns, or NULL.
template <class Handle, class Make>
SkewlineError* create(Handle** result, const Make& make) {
  return error_of([&] {
    *required(result, "the place for the result") = nullptr;
    *result = std::make_unique<Handle>(make()).release();
  });
}

Feed feed_of(const char* const* names, SkewlineTensor* const* inputs, size_t count);

// A list of flags may be null, and ends with a null.
SessionOptions session_options(const char* const* flags);
GenerationOptions generation_options(const char* const* flags);

}  // namespace skewline::c_api
