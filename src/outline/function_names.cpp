#include "outline/function_names.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "base/text.h"
#include "ops/fused.h"

namespace skewline {
namespace {

using Path = std::vector<std::string>;

Path path_of(std::string name) {
  std::ranges::replace(name, '/', '.');
  std::ranges::replace_if(name, [](unsigned char c) { return c != '.' && std::isalnum(c) == 0; }, '_');
  Path path = split_list(name, '.');
  std::erase_if(path, [](const std::string& part) {
    return part.find_first_not_of("0123456789") == std::string::npos;
  });
  // A list of modules is spelled "layer1/layer1.0".
  path.erase(std::unique(path.begin(), path.end()), path.end());
  return path;
}

}  // namespace

std::string name_function(std::span<const Instance> instances) {
  constexpr size_t kMaxParts = 2;
  constexpr size_t kMaxOperators = 3;
  std::optional<Path> shared;
  for (const Instance& instance : instances) {
    for (const Node* node : instance) {
      if (node->name.empty()) continue;
      const Path path = path_of(node->name);
      if (!shared) shared = path;
      shared->erase(std::ranges::mismatch(*shared, path).in1, shared->end());
    }
  }
  if (shared && !shared->empty())
    return join(std::span(*shared).last(std::min(shared->size(), kMaxParts)), {}, ".");
  const std::span<Node* const> nodes = instances.front();
  return join(
      nodes.first(std::min(nodes.size(), kMaxOperators)),
      [](Node* node) { return members_of(*node).front()->type; }, "_");
}

std::string common_scope(const Instance& instance) {
  std::string scope = instance.front()->name;
  for (const Node* node : instance) scope.erase(std::ranges::mismatch(scope, node->name).in1, scope.end());
  const size_t slash = scope.rfind('/');
  return scope.substr(0, slash == std::string::npos ? 0 : slash);
}

}  // namespace skewline
