#include "rewrite/naming.h"

#include <algorithm>

#include "ops/fused.h"
#include "ops/op_info.h"

namespace skewline {
namespace {

/// Whether it does much more than touch each element once.
bool is_heavy(const Node& node) {
  if (const Graph* body = fused_body(node))
    return std::ranges::any_of(body->nodes(), [](const Node* member) { return is_heavy(*member); });
  const OpInfo* info = find_op(node);
  return info && info->flops;
}

/// Such a node is about to be folded, and its name would go with it.
bool reads_only_constants(const Node& node) {
  return std::ranges::all_of(node.inputs(),
                             [](const Value* input) { return !input || input->is_constant(); });
}

}  // namespace

void inherit_names(std::span<Node* const> fresh, std::span<const Node* const> gone) {
  const std::string& root_name = gone.front()->name;
  std::vector<const Node*> unclaimed(gone.begin(), gone.end());
  std::erase_if(unclaimed, [](const Node* node) { return node->name.empty(); });
  const auto hand_on = [&](FunctionRef<bool(const Node& heir, const Node& old)> is_heir) {
    for (Node* node : fresh) {
      if (!node->name.empty()) continue;
      const auto old =
          std::ranges::find_if(unclaimed, [&](const Node* other) { return is_heir(*node, *other); });
      if (old == unclaimed.end()) continue;
      node->name = (*old)->name;
      unclaimed.erase(old);
    }
  };
  hand_on([](const Node& heir, const Node& old) { return is_heavy(old) && is_heavy(heir); });
  hand_on([](const Node& heir, const Node& old) {
    return heir.type == old.type && !old.is_internal() && !reads_only_constants(heir);
  });
  hand_on([&](const Node& heir, const Node& old) { return &heir == fresh.back() && &old == gone.front(); });
  for (Node* node : fresh) {
    if (node->name.empty() && !root_name.empty()) node->name = root_name + "/" + node->type;
  }
}

}  // namespace skewline
