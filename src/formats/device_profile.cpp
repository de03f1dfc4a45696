#include "formats/device_profile.h"

#include "base/text.h"
#include "formats/json_file.h"
#include "formats/part_file.h"
#include "ir/dtype.h"

namespace skewline {
namespace {

DeviceProfile::Choices choices_from(const SortedJson& json, const std::string& what) {
  if (json.is_object()) {
    check_keys(json, {"min", "max"}, what);
    return {{}, json.value("min", -HUGE_VAL), json.value("max", HUGE_VAL)};
  }
  if (!json.is_array() || json.empty())
    fail("{} must be a list of the allowed values, or an object with min and max", what);
  DeviceProfile::Choices choices;
  for (const SortedJson& value : json) {
    if (value.is_string())
      choices.values.emplace_back(value.get<std::string>());
    else
      choices.values.emplace_back(value.is_array() ? value.get<std::vector<double>>()
                                                   : std::vector{value.get<double>()});
  }
  return choices;
}

/// What `json` leaves out stays as it is in `limits`.
DeviceProfile::Limits limits_from(const SortedJson& json, DeviceProfile::Limits limits,
                                  const std::string& what) try {
  if (json.contains("types")) limits.types.clear();
  for (const std::string& name : json.value("types", std::vector<std::string>())) {
    const std::optional<DType> dtype = dtype_named(lower_case(name));
    if (!dtype) fail("{}: '{}' is no element type; they are spelled like float32, int8 and bool", what, name);
    limits.types.push_back(*dtype);
  }
  if (json.contains("max_rank"))
    limits.max_rank = static_cast<int>(std::clamp(json["max_rank"].get<double>(), 0.0, 1e3));
  limits.needs_static_shapes = json.value("static_shapes", limits.needs_static_shapes);
  for (const SortedJson& slot : json.value("constant_inputs", SortedJson::array())) {
    if (!slot.is_number_unsigned())
      fail("{}: constant_inputs must list inputs by their places, from 0", what);
    limits.constant_inputs.push_back(slot);
  }
  const SortedJson attributes = json.value("attributes", SortedJson::object());
  if (!attributes.is_object()) fail("{}: attributes must be an object", what);
  for (const auto& entry : attributes.items())
    limits.attributes[entry.key()] =
        choices_from(entry.value(), text("the attribute '{}' of {}", entry.key(), what));
  return limits;
} catch (const SortedJson::exception& error) {
  fail("{}: {}", what, error.what());
}

DeviceProfile profile_from(const SortedJson& content) {
  check_keys(content,
             {"version", "about", "name", "fallback", "speedup", "call_seconds", "link_bytes_per_second",
              "types", "max_rank", "static_shapes", "operators"},
             "the profile");
  check_version(content, 1);
  DeviceProfile profile{content.value("name", "npu"), content.value("fallback", "cpu"), {}, {}};
  check_backend_name(profile.name);
  check_backend_name(profile.fallback);
  if (profile.name == profile.fallback)
    fail("the device and its fallback are both called '{}'", profile.name);
  auto& [speedup, call_seconds, link] = profile.offloading;
  speedup = content.value("speedup", speedup);
  call_seconds = content.value("call_seconds", call_seconds);
  link = content.value("link_bytes_per_second", link);
  if (speedup <= 0 || link <= 0 || call_seconds < 0)
    fail("speedup, call_seconds and link_bytes_per_second must be positive");

  const DeviceProfile::Limits common = limits_from(content, {}, "the profile");
  if (!content.contains("operators") || !content["operators"].is_object())
    fail("it needs \"operators\", an object with a key for each operator that the device accepts");
  for (const auto& entry : content["operators"].items()) {
    check_keys(entry.value(), {"types", "max_rank", "static_shapes", "constant_inputs", "attributes"},
               entry.key());
    if (!profile.operators.emplace(operator_key(entry.key()), limits_from(entry.value(), common, entry.key()))
             .second)
      fail("it lists {} twice", entry.key());
  }
  return profile;
}

}  // namespace

DeviceProfile read_device_profile(const std::filesystem::path& path) {
  return read_json_file(path, profile_from);
}

std::string operator_key(std::string_view name) {
  std::string key = lower_case(trimmed(name));
  std::erase(key, '_');
  return key;
}

}  // namespace skewline
