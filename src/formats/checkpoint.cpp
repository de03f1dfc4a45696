#include "formats/checkpoint.h"

#include <array>

#include "base/text.h"
#include "formats/arrays/array_streams.h"

namespace skewline {
namespace {

constexpr int64_t kCheckpointVersion = 1;
constexpr const char* kVersionArray = "skewline_checkpoint";
constexpr std::string_view kSizePrefix = "size/";
constexpr std::string_view kWeightPrefix = "weight/";
constexpr const char* kBestStepArray = "best_step";
constexpr std::string_view kBestPrefix = "best/";
constexpr std::array<std::string_view, 2> kMomentPrefixes{"first_moment/", "second_moment/"};

Tensor scalar(int64_t number) { return Tensor::of<int64_t>({}, {number}); }

class Arrays {
 public:
  explicit Arrays(const NamedTensors& arrays) : by_name_(arrays.begin(), arrays.end()) {}

  bool has(const std::string& name) const { return by_name_.contains(name); }

  Tensor take(const std::string& name, DType dtype) {
    if (!has(name)) fail("it has no array '{}'", name);
    Tensor tensor = by_name_.extract(name).mapped();
    if (tensor.dtype() != dtype)
      fail("its '{}' holds {}, not {}", name, name_of(tensor.dtype()), name_of(dtype));
    return tensor;
  }

  int64_t take_count(const std::string& name) {
    constexpr int64_t kMost = int64_t{1} << 53;
    const Tensor tensor = take(name, DType::Int64);
    if (tensor.size() != 1 || tensor.data<int64_t>()[0] < 0 || tensor.data<int64_t>()[0] > kMost)
      fail("its '{}' is not a count", name);
    return tensor.data<int64_t>()[0];
  }

  /// Without the prefix.
  std::vector<std::string> names_after(std::string_view prefix) const {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : by_name_) {
      if (name.starts_with(prefix)) names.push_back(name.substr(prefix.size()));
    }
    return names;
  }

 private:
  std::map<std::string, Tensor> by_name_;
};

Checkpoint decode(Arrays& arrays) {
  if (!arrays.has(kVersionArray)) fail("it is not a checkpoint of Skewline");
  if (const int64_t version = arrays.take_count(kVersionArray); version > kCheckpointVersion)
    fail("it is of version {}, and this release reads up to {}", version, kCheckpointVersion);
  Checkpoint checkpoint{arrays.take_count("steps"), join(arrays.take("optimizer", DType::String).strings())};
  for (const std::string& name : arrays.names_after(kSizePrefix))
    checkpoint.sizes[name] = arrays.take_count(text("{}{}", kSizePrefix, name));
  for (const std::string& name : arrays.names_after(kWeightPrefix)) {
    Checkpoint::Entry& entry = checkpoint.entries.emplace_back(
        name, arrays.take(text("{}{}", kWeightPrefix, name), DType::Float32).clone());
    for (const std::string_view prefix : kMomentPrefixes) {
      const std::string array = text("{}{}", prefix, name);
      if (!arrays.has(array)) break;
      if (entry.moments.emplace_back(arrays.take(array, DType::Float32).clone()).shape() !=
          entry.value.shape())
        fail("its '{}' does not have the shape of the weight", array);
    }
  }
  if (!arrays.has(kBestStepArray)) return checkpoint;
  checkpoint.best_step = arrays.take_count(kBestStepArray);
  for (const std::string& name : arrays.names_after(kBestPrefix))
    checkpoint.best.emplace_back(name, arrays.take(text("{}{}", kBestPrefix, name), DType::Float32).clone());
  return checkpoint;
}

}  // namespace

void write_checkpoint(const Checkpoint& checkpoint, const std::filesystem::path& path,
                      const SourceFiles& model) {
  if (model.contains(path)) fail("cannot write a checkpoint to {}: the model needs that file", path.string());
  NamedTensors arrays{{kVersionArray, scalar(kCheckpointVersion)},
                      {"steps", scalar(checkpoint.steps)},
                      {"optimizer", Tensor::of_strings({}, {checkpoint.optimizer})}};
  for (const auto& [name, size] : checkpoint.sizes)
    arrays.emplace_back(text("{}{}", kSizePrefix, name), scalar(size));
  for (const Checkpoint::Entry& entry : checkpoint.entries) {
    arrays.emplace_back(text("{}{}", kWeightPrefix, entry.name), entry.value);
    for (size_t index = 0; index < entry.moments.size(); ++index)
      arrays.emplace_back(text("{}{}", kMomentPrefixes.at(index), entry.name), entry.moments[index]);
  }
  if (checkpoint.best_step > 0) arrays.emplace_back(kBestStepArray, scalar(checkpoint.best_step));
  for (const Checkpoint::Entry& entry : checkpoint.best)
    arrays.emplace_back(text("{}{}", kBestPrefix, entry.name), entry.value);
  write_archive(arrays, path, model.access);
}

Checkpoint read_checkpoint(const std::filesystem::path& path) {
  Arrays arrays(read_arrays(path));
  try {
    return decode(arrays);
  } catch (const Error& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

}  // namespace skewline
