#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/unicode.h"
#include "bindings.h"

namespace skewline::python {
namespace {

/// What the user's code raised. It travels with its request, and ends as the cause of that one's error.
class Raised : public std::runtime_error {
 public:
  explicit Raised(const nb::python_error& error)
      : std::runtime_error(describe(error)), original(std::make_shared<nb::python_error>(error)) {}

  std::shared_ptr<nb::python_error> original;

 private:
  static std::string describe(const nb::python_error& error) {
    // Until this is asked, the value of what C code raised may be only its message.
    error.what();
    const nb::object lines = nb::module_::import_("traceback").attr("format_exception_only")(error.value());
    const nb::bytes words(nb::str("").attr("join")(lines).attr("strip")().attr("encode")("utf-8", "replace"));
    return {words.c_str(), words.size()};
  }
};

/// Lanes are not Python's threads, so each call takes the GIL.
template <class Work>
auto in_python(const Work& work) {
  const nb::gil_scoped_acquire locked;
  try {
    return work();
  } catch (const nb::python_error& error) {
    throw Raised(error);
  }
}

void raise_with_cause(const std::exception_ptr& thrown, void* error_type) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  try {
    std::rethrow_if_nested(error);
  } catch (const Raised& raised) {
    const nb::handle cause = raised.original->value();
    if (raised.original->matches(PyExc_KeyboardInterrupt))
      return PyErr_SetObject(cause.type().ptr(), cause.ptr());
    const nb::object wrapped =
        nb::handle(static_cast<PyObject*>(error_type))(printable(error.what(), "\n\t"));
    wrapped.attr("__cause__") = cause;
    return PyErr_SetObject(wrapped.type().ptr(), wrapped.ptr());
  } catch (...) {  // NOLINT(bugprone-empty-catch): the error's message tells of it.
  }
  throw;
}

}  // namespace

RunnerFactories factories_from(nb::handle runners) {
  RunnerFactories factories;
  for (const std::string& backend : nb::cast<std::vector<std::string>>(runners.attr("backends")())) {
    factories[backend] = [runners, backend](const std::filesystem::path& part) -> Runner {
      const int number =
          in_python([&] { return nb::cast<int>(runners.attr("open")(backend, nb::bytes(part.c_str()))); });
      return [runners, number](const Feed& feed) {
        return in_python([&] { return nb::cast<Feed>(runners.attr("run")(number, Feed(feed))); });
      };
    };
  }
  return factories;
}

void bind_runners(nb::module_& module) {
  nb::register_exception_translator(raise_with_cause, nb::object(module.attr("Error")).ptr());
}

}  // namespace skewline::python
