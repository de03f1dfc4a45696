#include "formats/costs_file.h"

#include "base/atomic_file.h"
#include "formats/json_file.h"

namespace skewline {
namespace {

constexpr int kCostsVersion = 1;

}  // namespace

MeasuredCosts read_costs(const std::filesystem::path& path) {
  return read_json_file(path, [](const JsonField& content) {
    content.check_version(kCostsVersion);
    content.allow_keys({"version", "sizes", "seconds"});
    MeasuredCosts costs;
    if (const auto sizes = content.find("sizes")) {
      for (const auto& [name, size] : sizes->members()) costs.sizes[name] = size.count();
    }
    for (const auto& [name, seconds] : content.at("seconds").members()) {
      if ((costs.seconds[name] = seconds.number()) < 0) fail("the time of '{}' is negative", name);
    }
    return costs;
  });
}

void write_costs(const MeasuredCosts& costs, const std::filesystem::path& path) {
  AtomicFile file(path);
  file.write(SortedJson{{"version", kCostsVersion}, {"sizes", costs.sizes}, {"seconds", costs.seconds}}.dump(
      2, ' ', false, Json::error_handler_t::replace));
  file.commit();
}

}  // namespace skewline
