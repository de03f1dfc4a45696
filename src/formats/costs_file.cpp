#include "formats/costs_file.h"

#include "base/atomic_file.h"
#include "formats/json_file.h"

namespace skewline {
namespace {

constexpr int kVersion = 1;

}  // namespace

MeasuredCosts read_costs(const std::filesystem::path& path) {
  return read_json_file(path, [](const SortedJson& content) {
    check_version(content, kVersion);
    check_keys(content, {"version", "sizes", "seconds"}, "the file");
    MeasuredCosts costs{content.value("sizes", std::map<std::string, int64_t>()), content.at("seconds")};
    for (const auto& [name, seconds] : costs.seconds) {
      if (seconds < 0) fail("the time of '{}' is negative", name);
    }
    return costs;
  });
}

void write_costs(const MeasuredCosts& costs, const std::filesystem::path& path) {
  AtomicFile file(path);
  file.write(SortedJson{{"version", kVersion}, {"sizes", costs.sizes}, {"seconds", costs.seconds}}.dump(
      2, ' ', false, Json::error_handler_t::replace));
  file.commit();
}

}  // namespace skewline
