#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "autodiff/gradient_rule.h"
#include "backends/cpu/lower/lowering.h"
#include "backends/cpu/vector/targets.h"
#include "base/unicode.h"
#include "bindings.h"

namespace skewline::python {
namespace {

/// Names from a model may hold any bytes, and a traceback ends up on a terminal.
template <class Exception>
nb::object bind_error(nb::module_& module, const char* name, nb::handle bases) {
  nb::object type =
      nb::steal(PyErr_NewException((std::string("skewline.") + name).c_str(), bases.ptr(), nullptr));
  module.attr(name) = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Exception& error) {
          PyErr_Format(static_cast<PyObject*>(python_type), "%s", printable(error.what(), "\n\t").c_str());
        }
      },
      type.ptr());
  return type;
}

}  // namespace

ModelSource source_from(nb::handle model) {
  if (!nb::isinstance<nb::bytes>(model)) return nb::cast<std::filesystem::path>(model);
  const auto bytes = nb::borrow<nb::bytes>(model);
  return ModelBytes{{bytes.c_str(), bytes.size()}};
}

}  // namespace skewline::python

NB_MODULE(_native, module) {
  using namespace skewline;
  using namespace skewline::python;
  // A daemon thread may hold a session when Python exits, which is no fault.
  nb::set_leak_warnings(false);
  module.attr("version") = SKEWLINE_VERSION;
  const nb::object error = bind_error<Error>(module, "Error", PyExc_RuntimeError);
  bind_error<ModelError>(module, "ModelError", error);
  bind_error<InputError>(module, "InputError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  bind_error<OptionError>(module, "OptionError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  module.def("printable", [](const std::string& words) { return printable(words); });
  // For the tests.
  module.def("vector_targets", cpu::vector_targets);
  module.def("force_vector_target", cpu::force_vector_target);
  module.def("pairs_terms", cpu::pairs_terms);
  module.def("force_pairing", cpu::force_pairing, nb::arg("pairs").none());
  module.def("native_operators", cpu::native_operators);
  module.def("differentiable_operators", train::differentiable_operators);
  bind_datum(module);
  bind_session(module);
  bind_runners(module);
  bind_language_model(module);
  bind_optimize(module);
  bind_quantize(module);
  bind_compile(module);
  bind_pipeline(module);
  bind_split(module);
  bind_foreign_split(module);
  bind_balance(module);
  bind_functions(module);
  bind_onnxruntime(module);
  bind_trainer(module);
}
