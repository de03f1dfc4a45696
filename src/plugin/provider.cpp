#include "plugin/provider.h"

#include "base/limits.h"
#include "base/text.h"
#include "device/cores.h"
#include "device/cpu_quota.h"
#include "plugin/host_graph.h"

namespace skewline::plugin {
namespace {

std::map<std::string, std::string> config_entries(const Host& host, const OrtSessionOptions* options) {
  const std::shared_ptr<OrtKeyValuePairs> pairs(
      host.get<OrtKeyValuePairs*>(&OrtApi::GetSessionOptionsConfigEntries, options),
      host->ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  host->GetKeyValuePairs(pairs.get(), &keys, &values, &count);
  std::map<std::string, std::string> entries;
  for (size_t index = 0; index < count; ++index) entries[keys[index]] = values[index];
  return entries;
}

/// The plugin interface does not tell a session's own number of threads.
int threads_from(const std::map<std::string, std::string>& entries) {
  const std::string prefix = text("ep.{}.", lower_case(kProviderName));
  int64_t threads = 0;
  for (const auto& [key, value] : entries) {
    if (key == "ep.context_enable" && value == "1")
      fail<OptionError>("{} does not support ep.context_enable", kProviderName);
    if (!key.starts_with(prefix)) continue;
    if (key != prefix + "threads")
      fail<OptionError>("{} has no option '{}'; it has 'threads'", kProviderName, key.substr(prefix.size()));
    threads = parse_integer(value, "threads");
    if (threads < 0 || threads > limits::kThreads)
      fail<OptionError>("threads must be between 1 and {}, not {}", limits::kThreads, threads);
  }
  return threads > 0 ? static_cast<int>(threads) : threads_within_quota(allowed_cores().size());
}

}  // namespace

ExecutionProvider::ExecutionProvider(const Host& host, const OrtSessionOptions* options,
                                     const OrtLogger* logger)
    : OrtEp{},
      host_(host),
      logger_(logger),
      workshop_(std::make_shared<Workshop>(threads_from(config_entries(host, options)))) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* provider, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    auto& self = *static_cast<ExecutionProvider*>(provider);
    return self.host_.status_of([&] { self.claim(graph, support); });
  };
  Compile = [](OrtEp* provider, const OrtGraph**, const OrtNode** nodes, size_t count,
               OrtNodeComputeInfo** kernels, OrtNode**) noexcept {
    auto& self = *static_cast<ExecutionProvider*>(provider);
    return self.host_.status_of([&] { self.compile({nodes, count}, kernels); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, size_t count) noexcept {
    for (OrtNodeComputeInfo* kernel : std::span(kernels, count)) delete static_cast<FusedNode*>(kernel);
  };
}

void ExecutionProvider::claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  claims_.clear();
  try {
    claims_ = choose_claims(read_graph(host_, graph));
  } catch (const Error& error) {
    return log(ORT_LOGGING_LEVEL_WARNING,
               text("Skewline leaves the model to other providers: {}", error.what()));
  }
  const std::vector<const OrtNode*> all = nodes_of(host_, graph);
  // The host asks about a body before its holder. A light one is best claimed with that, so that no trip goes
  // back to the host. A heavy one is claimed now, since the holder may turn out to be beyond our reach.
  const bool is_body = host_.get<const OrtNode*>(&OrtApi::Graph_GetParentNode, graph) != nullptr;
  const bool is_whole = claims_.size() == 1 && claims_.front().nodes.size() == all.size();
  if (is_body && is_whole && is_light(claims_.front())) return claims_.clear();
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION,
                                    .drop_constant_initializers = true};
  size_t taken = 0;
  for (const Claim& claim : claims_) {
    std::vector<const OrtNode*> nodes;
    for (const int32_t place : claim.nodes) nodes.push_back(all.at(place));
    host_.check(
        host_->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &fusion));
    taken += nodes.size();
  }
  workshop_->shares_cores = !is_whole;
  log(ORT_LOGGING_LEVEL_INFO,
      text("Skewline claims {} of {} nodes; parts: {}", taken, all.size(), claims_.size()));
}

void ExecutionProvider::compile(std::span<const OrtNode* const> nodes, OrtNodeComputeInfo** kernels) {
  std::vector<std::unique_ptr<FusedNode>> fused;
  for (const OrtNode* node : nodes) {
    const std::string output = output_names(host_, node).at(0);
    const auto claim = std::ranges::find_if(claims_, [&](const Claim& candidate) {
      return std::ranges::count(candidate.source.graph->output_ports(), output, &Port::name) > 0;
    });
    if (claim == claims_.end()) fail("the node that makes '{}' was not claimed", output);
    fused.push_back(std::make_unique<FusedNode>(host_, node, std::move(*claim), workshop_));
    claims_.erase(claim);
  }
  for (std::unique_ptr<FusedNode>& kernel : fused) *kernels++ = kernel.release();
}

void ExecutionProvider::log(OrtLoggingLevel level, const std::string& message) const {
  host_.check(host_->Logger_LogMessage(logger_, level, message.c_str(), "provider.cpp", __LINE__, "claim"));
}

}  // namespace skewline::plugin
