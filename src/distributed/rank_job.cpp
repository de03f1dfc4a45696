#include "distributed/rank_job.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "base/mapped_file.h"
#include "base/text.h"
#include "device/cores.h"
#include "device/cpu_quota.h"
#include "formats/onnx/onnx.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

/// Changes with what ranks say to each other, and with how they plan.
constexpr int kProtocol = 2;

int count_stages(int ranks, const SessionOptions& options, int given) {
  if (given > 0 && options.stages > 0 && options.stages != given)
    fail<OptionError>("the model is in {} parts, and cannot be run as {} stages", given, options.stages);
  const int stages = given > 0            ? given
                     : options.stages > 0 ? options.stages
                                          : std::max(1, ranks / std::max(options.replicas, 1));
  if (ranks % stages != 0 || (options.replicas > 0 && options.replicas * stages != ranks))
    fail<OptionError>("{} ranks cannot be shared out as {} of {} stages, with a rank for each", ranks,
                      options.replicas > 0 ? text("{} replicas", options.replicas) : "replicas", stages);
  if (stages < ranks && !options.carry.empty())
    fail<OptionError>(
        "a carried state passes through all requests in turn, so there can be only one replica");
  return stages;
}

}  // namespace

std::string digest_of(const Tensor& tensor) {
  constexpr size_t kChunk = size_t{4} << 20;
  const MappedFile* file = TensorStorage::file(tensor);
  const std::span<const std::byte> bytes = tensor.bytes();
  uint64_t hash = 0;
  for (size_t first = 0; first < bytes.size(); first += kChunk) {
    const std::span<const std::byte> chunk = bytes.subspan(first, std::min(kChunk, bytes.size() - first));
    hash = XXH3_64bits_withSeed(chunk.data(), chunk.size(), hash);
    if (file) file->release(chunk);
  }
  return text("{:016x}", hash);
}

std::string digest_of(const ModelSource& model) {
  const auto* path = std::get_if<std::filesystem::path>(&model);
  const Module module = path ? read_onnx(*path) : decode_onnx(std::get<ModelBytes>(model).bytes);
  PageTrail trail;
  const auto stand_in = [&](const Tensor& tensor, const std::string&, const Graph&) {
    const std::string digest = digest_of(tensor);
    trail.pass(TensorStorage::file(tensor), tensor.byte_size());
    return std::optional(ExternalLocation{digest});
  };
  const std::string encoded = encode_onnx(module, stand_in);
  return digest_of(Tensor::view(DType::UInt8, {std::ssize(encoded)}, encoded.data()));
}

void require_same(Communicator& ranks, std::string_view what, const std::string& own) {
  const std::vector<std::string> all = ranks.share(own);
  const auto other =
      std::ranges::find_if(all, [&](const std::string& value) { return value != all.front(); });
  if (other != all.end())
    fail("the ranks disagree on {}: rank 0 has {}, and rank {} has {}", what, all.front(),
         other - all.begin(), *other);
}

int threads_of_this_rank(Communicator& ranks, int asked) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const std::vector<int> cores = allowed_cores();
  const std::string place = text("{} {}", host.data(), join(cores));
  const auto neighbours = std::ranges::count(ranks.share(place), place);
  return asked > 0 ? asked
                   : static_cast<int>(std::max<int64_t>(1, threads_within_quota(cores.size()) / neighbours));
}

void require_same_job(Communicator& ranks, const std::string& model_digest, const SessionOptions& options) {
  const std::array<std::string, 3> backends{"auto", "native", "ort"};
  const std::vector<std::pair<const char*, std::string>> terms{
      {"the protocol", std::to_string(kProtocol)},
      {"the model", "the digest " + model_digest},
      {"the stages", std::to_string(options.stages)},
      {"the replicas", std::to_string(options.replicas)},
      {"the backend", backends.at(static_cast<size_t>(options.backend))},
      {"the hints", show_sizes(options.hints)},
      {"the carried state", show_sizes(options.carry)},
  };
  for (const auto& [what, own] : terms) require_same(ranks, what, own.empty() || own == "0" ? "none" : own);
}

DeviceLayout lay_out_ranks(Communicator& ranks, const SessionOptions& options, double flops_of_a_core,
                           int given_stages) {
  // Less than this apart, two cores are alike, and the plan then does not change from run to run.
  constexpr double kAlike = 0.75;
  const int threads = threads_of_this_rank(ranks, options.threads);
  int stages = 0;
  ranks.agree([&] {
    lay_out_devices({.threads = options.threads, .provider_options = options.provider_options},
                    allowed_cores());
    stages = count_stages(ranks.size(), options, given_stages);
  });
  DeviceLayout layout{{}, {}, static_cast<size_t>(ranks.size() / stages)};
  for (int stage = 0; stage < stages; ++stage) layout.device_of_stage.push_back(stage);
  for (const std::string& entry : ranks.share(text("{} {:.0f}", threads, flops_of_a_core))) {
    const std::vector<std::string> words = split_list(entry, ' ');
    layout.devices.push_back({.name = text("rank {}", layout.devices.size()),
                              .threads = std::stoi(words.at(0)),
                              .speed = std::stod(words.at(1))});
  }
  const double fastest = std::ranges::max(layout.devices, {}, &DeviceSpec::speed).speed;
  for (DeviceSpec& device : layout.devices)
    device.speed = device.speed > kAlike * fastest ? 1 : device.speed / fastest;
  return layout;
}

}  // namespace skewline
