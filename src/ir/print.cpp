#include "ir/print.h"

#include <unordered_map>

#include "base/text.h"
#include "ir/elements.h"

namespace skewline {
namespace {

constexpr int64_t kMaxShownElements = 8;

std::string show(int64_t value) { return text("{}", value); }
std::string show(float value) { return text("{}", value); }
std::string show(const std::string& value) { return text("{:?}", value); }
std::string show(const AttributeReference& value) { return "@" + value.name; }
std::string show(const EncodedAttribute&) { return "..."; }

std::string show(const Tensor& tensor) {
  const std::string type = text("{}[{}]", name_of(tensor.dtype()), join(tensor.shape()));
  const auto numbers = tensor.size() <= kMaxShownElements ? numbers_of(tensor) : std::nullopt;
  return numbers ? text("{}{{{}}}", type, join(*numbers, [](double x) { return text("{:g}", x); })) : type;
}

template <class T>
std::string show(const std::vector<T>& values) {
  return "[" + join(values, [](const T& value) { return show(value); }) + "]";
}

class Printer {
 public:
  explicit Printer(PrintStyle style) : full_(style == PrintStyle::Full) {}

  std::string graph(const Graph& graph, const std::string& indent) {
    std::string lines = text("({}) {{\n", definitions(graph.inputs()));
    for (const Node* node : graph.nodes()) lines += text("{}  {}\n", indent, line(*node, indent + "  "));
    return lines + text("{0}  return {1}\n{0}}}", indent, references(graph.outputs()));
  }

 private:
  std::string line(const Node& node, const std::string& indent) {
    std::vector<std::string> attributes;
    for (const Attribute& attribute : node.attributes) {
      attributes.push_back(attribute.name + " = " +
                           std::visit([](const auto& v) { return show(v); }, attribute.value));
    }
    for (const Subgraph& inner : node.subgraphs()) {
      attributes.push_back(inner.attribute + " = " + graph(*inner.graph, indent));
    }
    std::ranges::sort(attributes);
    std::string result =
        definitions(node.outputs()) + " = " + (node.domain.empty() ? "" : node.domain + ".") + node.type;
    if (!attributes.empty()) result += " <" + join(attributes) + ">";
    result += " (" + references(node.inputs()) + ")";
    return full_ ? result + annotations(node) : result;
  }

  std::string annotations(const Node& node) {
    std::string notes;
    const auto note = [&](const char* what, int number) {
      if (number != Placement::kUnassigned) notes += text(" {} {}", what, number);
    };
    note("backend", node.placement.backend);
    note("stage", node.placement.stage);
    if (node.placement.recompute == Recompute::Yes) notes += " recomputed";
    if (node.placement.recompute == Recompute::Checkpoint) notes += " checkpoint";
    for (const Node* earlier : node.runs_after()) notes += " after " + references(earlier->outputs());
    return notes.empty() ? notes : "  #" + notes;
  }

  std::string definitions(const std::vector<Value*>& values) {
    return join(values, [&](const Value* value) {
      return full_ ? name(value) + ": " + value->to_string() : name(value);
    });
  }

  std::string references(const std::vector<Value*>& values) {
    return join(values, [&](const Value* value) {
      if (!value) return std::string("_");
      return value->is_constant() ? show(value->tensor) : name(value);
    });
  }

  std::string name(const Value* value) {
    if (full_ && !value->name.empty()) return value->name;
    return text("%{}", numbers_.try_emplace(value, numbers_.size()).first->second);
  }

  bool full_;
  std::unordered_map<const Value*, size_t> numbers_;
};

}  // namespace

std::string print(const Graph& graph, PrintStyle style) { return Printer(style).graph(graph, "") + "\n"; }

}  // namespace skewline
