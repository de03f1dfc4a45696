#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <unordered_set>

#include "bindings.h"
#include "gil.h"
#include "session/internals.h"
#include "session/options.h"

namespace skewline::python {
namespace {

/// A session that is closed when Python ends, even if a daemon thread still holds it. Its lanes would
/// otherwise compute while the libraries are torn down.
class OpenSession : public Session {
 public:
  explicit OpenSession(Session session) : Session(std::move(session)) { all().insert(this); }
  OpenSession(const OpenSession&) = delete;
  OpenSession& operator=(const OpenSession&) = delete;
  ~OpenSession() { all().erase(this); }

  static void close_all() {
    for (OpenSession* session : all()) {
      // Python has closed those on ranks, while it could still report their failures.
      if (!SessionInternals::is_spread(*session)) session->close();
    }
    await_native_calls();
  }

 private:
  /// The GIL guards it.
  static std::unordered_set<OpenSession*>& all() {
    static std::unordered_set<OpenSession*> sessions;
    return sessions;
  }
};

struct Ticket {
  std::future<Results> future;
};

bool becomes_ready(const Ticket& ticket) {
  const GilRelease unlocked;
  return ticket.future.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
}

/// Wakes now and then, so that Ctrl-C ends the wait.
Results await(Ticket& ticket) {
  while (!becomes_ready(ticket)) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  return ticket.future.get();
}

void open_session(OpenSession* self, nb::handle model, nb::handle runners, std::vector<std::string> devices,
                  int stages, int threads, std::string_view backend, std::map<std::string, int64_t> hints,
                  int replicas, std::map<std::string, std::string> carry, std::string_view max_memory,
                  std::map<std::string, std::map<std::string, std::string>> provider_options,
                  const std::string& ort_library, const std::vector<std::string>& ort_plugins) {
  ModelSource source = source_from(model);
  const SessionOptions options{std::move(devices),
                               stages,
                               threads,
                               backend_named(backend),
                               std::move(hints),
                               replicas,
                               std::move(carry),
                               parse_budget(max_memory, "max_memory"),
                               std::move(provider_options),
                               ort_library,
                               {ort_plugins.begin(), ort_plugins.end()},
                               factories_from(runners)};
  const auto open = [&] {
    const GilRelease unlocked;
    return Session(std::move(source), options);
  };
  new (self) OpenSession(open());
}

}  // namespace

void bind_session(nb::module_& module) {
  using Unlocked = nb::call_guard<GilRelease>;
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_ro("type", &ValueInfo::type)
      .def_ro("shape", &ValueInfo::shape)
      .def_ro("has_default", &ValueInfo::has_default)
      .def_prop_ro("dtype", [](const ValueInfo& info) { return name_of(info.dtype); });
  nb::class_<Ticket>(module, "Ticket").def("result", await);
  Py_AtExit(OpenSession::close_all);
  nb::class_<OpenSession>(module, "Session")
      .def("__init__", open_session, nb::keep_alive<1, 3>())
      .def("inputs", &Session::inputs, nb::rv_policy::copy)
      .def("outputs", &Session::outputs, nb::rv_policy::copy)
      .def("describe", &Session::describe, Unlocked())
      .def("rank", &Session::rank)
      .def("is_spread", [](const OpenSession& session) { return SessionInternals::is_spread(session); })
      .def("why_not_copyable",
           [](const OpenSession& session) { return SessionInternals::why_not_copyable(session); })
      .def("close", &Session::close, Unlocked())
      .def("stream_depth", [](const OpenSession& session) { return SessionInternals::stream_depth(session); })
      .def("run", &Session::run, Unlocked())
      .def(
          "submit", [](OpenSession& session, const Feed& feed) { return Ticket{session.submit(feed)}; },
          Unlocked());
}

}  // namespace skewline::python
