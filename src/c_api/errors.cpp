#include "c_api/boundary.h"

struct SkewlineError {
  SkewlineErrorKind kind;
  std::string message;
};

namespace skewline::c_api {
namespace {

/// There may be no room for a new one.
SkewlineError out_of_memory{SKEWLINE_OUT_OF_MEMORY, "out of memory"};

}  // namespace

SkewlineError* error_of(FunctionRef<void()> work) noexcept try {
  try {
    work();
    return nullptr;
  } catch (const ModelError& error) {
    return new SkewlineError{SKEWLINE_MODEL_ERROR, error.what()};
  } catch (const InputError& error) {
    return new SkewlineError{SKEWLINE_INPUT_ERROR, error.what()};
  } catch (const OptionError& error) {
    return new SkewlineError{SKEWLINE_OPTION_ERROR, error.what()};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return new SkewlineError{SKEWLINE_OTHER_ERROR, error.what()};
  }
} catch (const std::bad_alloc&) {
  return &out_of_memory;
}

}  // namespace skewline::c_api

const char* skewline_version() { return SKEWLINE_VERSION; }

SkewlineErrorKind skewline_error_kind(const SkewlineError* error) { return error->kind; }
const char* skewline_error_message(const SkewlineError* error) { return error->message.c_str(); }

void skewline_error_free(SkewlineError* error) {
  if (error != &skewline::c_api::out_of_memory) delete error;
}
