#include "formats/device_profile.h"

#include "base/text.h"
#include "formats/json_file.h"
#include "formats/onnx/onnx_operators.h"
#include "formats/part_file.h"
#include "ir/dtype.h"

namespace skewline {
namespace {

double number_or(const JsonField& object, const std::string& key, double otherwise) {
  const std::optional<JsonField> field = object.find(key);
  return field ? field->number() : otherwise;
}

DeviceProfile::Choices choices_from(const JsonField& field) {
  if (field.json().is_object()) {
    field.allow_keys({"min", "max"});
    return {{}, number_or(field, "min", -HUGE_VAL), number_or(field, "max", HUGE_VAL)};
  }
  if (!field.json().is_array() || field.json().empty())
    field.expected("a list of the allowed values, or an object with min and max");
  DeviceProfile::Choices choices;
  for (const JsonField& value : field.items()) {
    if (value.json().is_string()) {
      choices.values.emplace_back(value.string());
      continue;
    }
    std::vector<double> numbers;
    for (const JsonField& number : value.json().is_array() ? value.items() : std::vector{value})
      numbers.push_back(number.number());
    choices.values.emplace_back(std::move(numbers));
  }
  return choices;
}

DType dtype_from(const JsonField& field) {
  if (const std::optional<DType> dtype = dtype_named(lower_case(trimmed(field.string())))) return *dtype;
  std::vector<std::string> names;
  for (int code = 1; code <= static_cast<int>(kLastDType); ++code)
    names.emplace_back(name_of(static_cast<DType>(code)));
  fail("{}: '{}' is no element type; they are spelled like float32, int8 and bool{}", field.place(),
       field.string(), suggest(field.string(), names));
}

/// What `object` leaves out stays as it is in `limits`.
DeviceProfile::Limits limits_from(const JsonField& object, DeviceProfile::Limits limits) {
  if (const auto types = object.find("types")) {
    limits.types.clear();
    std::ranges::transform(types->items(), std::back_inserter(limits.types), dtype_from);
  }
  if (const auto rank = object.find("max_rank"))
    limits.max_rank = static_cast<int>(std::clamp(rank->number(), 0.0, 1e3));
  if (const auto is_static = object.find("static_shapes")) limits.needs_static_shapes = is_static->flag();
  if (const auto slots = object.find("constant_inputs"))
    std::ranges::transform(slots->items(), std::back_inserter(limits.constant_inputs), &JsonField::count);
  if (const auto attributes = object.find("attributes")) {
    for (const auto& [name, choices] : attributes->members()) limits.attributes[name] = choices_from(choices);
  }
  return limits;
}

/// A limit on an attribute that does not exist would send the device what it cannot run, so that is an error.
/// An unknown operator only stays off the device, and may be newer than this release.
void check_spelling(const JsonField& operators, DeviceProfile& profile) {
  std::vector<std::string> names;
  std::map<std::string, std::vector<std::string>> attributes_by_key;
  for (const auto& [name, attributes] : standard_operators()) {
    names.push_back(name);
    attributes_by_key[operator_key(name)].assign(attributes.begin(), attributes.end());
  }
  for (const auto& [name, field] : operators.members()) {
    const auto known = attributes_by_key.find(operator_key(name));
    if (known == attributes_by_key.end()) {
      // ONNX's own domain is not spelled out, and the operators of others are not known here.
      const size_t dot = name.rfind('.');
      if (dot == std::string::npos || name.substr(0, dot) == "ai.onnx")
        profile.warnings.push_back(text("the profile lists '{}', which is no operator of ONNX{}", name,
                                        suggest(name.substr(dot + 1), names)));
      continue;
    }
    for (const auto& [attribute, choices] : profile.operators.at(known->first).attributes) {
      if (std::ranges::count(known->second, attribute) == 0)
        fail("{} has no attribute '{}'; it has {}{}", name, attribute,
             known->second.empty() ? "none" : join(known->second), suggest(attribute, known->second));
    }
  }
}

std::string backend_from(const JsonField& content, const std::string& key, const std::string& otherwise) {
  const std::optional<JsonField> field = content.find(key);
  std::string name = field ? std::string(trimmed(field->string())) : otherwise;
  check_backend_name(name);
  return name;
}

DeviceProfile profile_from(const JsonField& content) {
  content.check_version(1);
  content.allow_keys({"version", "about", "name", "fallback", "speedup", "call_seconds",
                      "link_bytes_per_second", "types", "max_rank", "static_shapes", "operators"});
  DeviceProfile profile{
      backend_from(content, "name", "npu"), backend_from(content, "fallback", "cpu"), {}, {}};
  if (profile.name == profile.fallback)
    fail("the device and its fallback are both called '{}'", profile.name);
  auto& [speedup, call_seconds, link] = profile.offloading;
  speedup = number_or(content, "speedup", speedup);
  call_seconds = number_or(content, "call_seconds", call_seconds);
  link = number_or(content, "link_bytes_per_second", link);
  if (speedup <= 0 || link <= 0 || call_seconds < 0)
    fail("speedup, call_seconds and link_bytes_per_second must be positive");

  const DeviceProfile::Limits common = limits_from(content, {});
  const std::optional<JsonField> operators = content.find("operators");
  if (!operators || !operators->json().is_object())
    fail("it needs \"operators\", an object with a key for each operator that the device accepts");
  for (const auto& [name, limits] : operators->members()) {
    limits.allow_keys({"types", "max_rank", "static_shapes", "constant_inputs", "attributes"});
    if (!profile.operators.emplace(operator_key(name), limits_from(limits, common)).second)
      fail("it lists {} twice", name);
  }
  check_spelling(*operators, profile);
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
