#include "skewline/compile.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "session/options.h"

namespace skewline::python {

void bind_compile(nb::module_& module) {
  module.def("compile", [](nb::handle model, const std::filesystem::path& output, const std::string& backend,
                           std::map<std::string, int64_t> hints, std::map<std::string, std::string> carry,
                           const Feed& sample) {
    ModelSource source = source_from(model);
    const SessionOptions options{
        .backend = backend_named(backend), .hints = std::move(hints), .carry = std::move(carry)};
    const GilRelease unlocked;
    compile_model(std::move(source), output, options, sample);
  });
}

}  // namespace skewline::python
