#include "formats/trace_file.h"

#include <map>

#include "base/atomic_file.h"
#include "formats/json_file.h"

namespace skewline {

void write_trace(const Trace& trace, const std::filesystem::path& path) {
  AtomicFile file(path);
  const auto process =
      Json{{"name", "process_name"}, {"ph", "M"}, {"pid", 1}, {"args", {{"name", "skewline"}}}};
  file.write("{\"traceEvents\": [\n" + process.dump());
  std::map<std::string, size_t> threads;
  for (const Trace::Event& event : trace.events()) {
    const auto [thread, is_new] = threads.try_emplace(event.lane, threads.size() + 1);
    const auto write = [&](Json record) {
      record.update({{"pid", 1}, {"tid", thread->second}});
      file.write(",\n" + record.dump());
    };
    if (is_new) write({{"name", "thread_name"}, {"ph", "M"}, {"args", {{"name", event.lane}}}});
    write({{"name", event.step},
           {"ph", "X"},
           {"ts", event.begin * 1e6},
           {"dur", (event.end - event.begin) * 1e6},
           {"args", {{"request", event.request}}}});
  }
  file.write("\n]}\n");
  file.commit();
}

}  // namespace skewline
