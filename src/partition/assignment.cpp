#include "partition/assignment.h"

#include <fnmatch.h>

#include <set>
#include <unordered_map>

#include "base/text.h"

namespace skewline {
namespace {

class RuleFinder {
 public:
  RuleFinder(const PartFile& file, std::vector<std::string>& warnings) : file_(file) {
    for (const PartFile::Rule& rule : file.rules) {
      const auto [first, is_new] =
          exact_.try_emplace(file.is_by_name ? rule.pattern : operator_key(rule.pattern), &rule);
      if (is_new) rules.push_back(&rule);
      if (!is_new && first->second->backend != rule.backend)
        warnings.push_back(text("line {} is ignored: line {} places '{}' already", rule.line,
                                first->second->line, rule.pattern));
      if (is_new && file.is_by_name && rule.pattern.find_first_of("*?[") != std::string::npos)
        globs_.push_back(&rule);
    }
  }

  const PartFile::Rule* find(const NodeLabel& node) const {
    // An operator of another domain is known with and without that.
    const std::array names =
        file_.is_by_name
            ? std::array{node.name, node.result_name}
            : std::array{operator_key(node.op), operator_key(node.op.substr(node.op.rfind('.') + 1))};
    for (const std::string& name : names) {
      if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
    }
    for (const PartFile::Rule* rule : globs_) {
      if (fnmatch(rule->pattern.c_str(), (node.name.empty() ? node.result_name : node.name).c_str(), 0) == 0)
        return rule;
    }
    return nullptr;
  }

  /// Without the repeated ones.
  std::vector<const PartFile::Rule*> rules;

 private:
  const PartFile& file_;
  std::unordered_map<std::string, const PartFile::Rule*> exact_;
  std::vector<const PartFile::Rule*> globs_;
};

void warn_of_idle_rules(const std::vector<const PartFile::Rule*>& idle, std::span<const NodeLabel> nodes,
                        bool is_by_name, std::vector<std::string>& warnings) {
  // Each suggestion reads every name.
  constexpr size_t kMaxSuggestions = 20;
  if (idle.empty()) return;
  std::set<std::string> distinct;
  for (const NodeLabel& node : nodes)
    distinct.insert(!is_by_name ? node.op : node.name.empty() ? node.result_name : node.name);
  const std::vector<std::string> names(distinct.begin(), distinct.end());
  for (size_t index = 0; index < idle.size(); ++index) {
    warnings.push_back(text("line {}: '{}' places no node{}", idle[index]->line, idle[index]->pattern,
                            index < kMaxSuggestions ? suggest(idle[index]->pattern, names) : ""));
  }
}

}  // namespace

void Assignment::narrow_to(const std::vector<int>& nodes) {
  for (size_t index = 0; index < nodes.size(); ++index) {
    keys[index] = keys[nodes[index]];
    reasons[index].swap(reasons[nodes[index]]);
    is_avoidable[index] = is_avoidable[nodes[index]];
  }
  is_avoidable.resize(nodes.size());
  keys.resize(nodes.size());
  reasons.resize(nodes.size());
}

Assignment assign_by_rules(std::span<const NodeLabel> nodes, const PartFile& file) {
  Assignment assignment(nodes.size());
  assignment.backends = file.backends;
  assignment.default_key = file.default_backend;
  assignment.warnings = file.warnings;
  const RuleFinder finder(file, assignment.warnings);
  std::set<const PartFile::Rule*> used;
  for (size_t node = 0; node < nodes.size(); ++node) {
    const PartFile::Rule* rule = *used.insert(finder.find(nodes[node])).first;
    assignment.keys[node] = rule ? rule->backend : file.default_backend;
    if (assignment.keys[node] != file.default_backend)
      assignment.reasons[node] = text("the rule {}={}", rule->pattern, file.backends[rule->backend]);
  }
  std::vector<const PartFile::Rule*> idle = finder.rules;
  std::erase_if(idle, [&](const PartFile::Rule* rule) { return used.contains(rule); });
  warn_of_idle_rules(idle, nodes, file.is_by_name, assignment.warnings);
  return assignment;
}

}  // namespace skewline
