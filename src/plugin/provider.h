#pragma once

#include "plugin/fused_node.h"

namespace skewline::plugin {

inline constexpr const char* kProviderName = "SkewlineExecutionProvider";

/// The execution provider of one of the host's sessions.
class ExecutionProvider : public OrtEp {
 public:
  /// Throws an OptionError.
  ExecutionProvider(const Host& host, const OrtSessionOptions* options, const OrtLogger* logger);

 private:
  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support);
  void compile(std::span<const OrtNode* const> nodes, OrtNodeComputeInfo** kernels);
  void log(OrtLoggingLevel level, const std::string& message) const;

  Host host_;
  const OrtLogger* logger_;
  std::shared_ptr<Workshop> workshop_;
  /// Those that the host has been told of, and has not asked to compile yet.
  std::vector<Claim> claims_;
};

}  // namespace skewline::plugin
