#include "rewrite/fuser.h"

#include "ir/copy.h"
#include "ops/fused.h"

namespace skewline {
namespace {

/// Moves the work of nodes into the body of a fused node, flattening those that are fused already.
class BodyWriter {
 public:
  explicit BodyWriter(Node& fused) : fused_(fused), body_(fused.add_subgraph("body")), copier_(body_) {}

  void append(const Node& node) {
    for (Value* input : node.inputs()) {
      if (!input || input->is_constant() || copier_.is_bound(input)) continue;
      fused_.set_input(fused_.inputs().size(), input);
      copier_.add_input_for(input);
    }
    const Graph* inner = fused_body(node);
    if (!inner) {
      copier_.copy(node);
      return;
    }
    const std::vector<Value*> parameters = inner->inputs();
    for (size_t slot = 0; slot < parameters.size(); ++slot)
      copier_.bind(parameters[slot], copier_[node.input(slot)]);
    for (const Node* member : inner->nodes()) copier_.copy(*member);
    for (size_t index = 0; index < node.output_count(); ++index)
      copier_.bind(node.output(index), copier_[inner->outputs()[index]]);
  }

  Value* expose(Value* result) {
    body_.add_output({result->name, *result}, copier_[result]);
    return fused_.add_output();
  }

 private:
  Node& fused_;
  Graph& body_;
  Copier copier_;
};

Node& add_fused(const Node& root, const std::string& kind) {
  return root.graph().add_node(
      {.type = std::string(kFused), .version = root.version, .attributes = {{"kind", kind}}}, {}, 0);
}

Replacement fuse(const Node& producer, const Node& consumer, const std::string& kind, Builder& builder) {
  Node& fused = add_fused(consumer, kind);
  BodyWriter writer(fused);
  writer.append(producer);
  writer.append(consumer);
  std::vector<Value*> results;
  for (Value* output : consumer.outputs())
    results.push_back(output->is_used() ? writer.expose(output) : nullptr);
  for (Value* output : producer.outputs()) {
    const bool is_read_elsewhere =
        std::ranges::any_of(output->uses(), [&](const Use& use) { return use.node != &consumer; });
    if (is_read_elsewhere) builder.also_replace(output, writer.expose(output));
  }
  builder.adopt(fused);
  return results;
}

bool has_control_flow(const Node& node) { return !node.subgraphs().empty() && !node.is(kFused); }

}  // namespace

Replacement fuse_siblings(std::span<Node* const> siblings, const std::string& kind, Builder& builder) {
  Node& fused = add_fused(builder.root(), kind);
  BodyWriter writer(fused);
  Value* for_root = nullptr;
  for (const Node* sibling : siblings) {
    writer.append(*sibling);
    Value* result = writer.expose(sibling->output());
    if (sibling == &builder.root())
      for_root = result;
    else
      builder.also_replace(sibling->output(), result);
  }
  builder.adopt(fused);
  return for_root;
}

Rule fusion_rule(std::string name, std::string summary, ChooseFusion choose) {
  return Rule(std::move(name), std::move(summary))
      .replace([choose = std::move(choose)](Node& consumer, Builder& builder) -> Replacement {
        if (has_control_flow(consumer)) return {};
        for (size_t slot = 0; slot < consumer.inputs().size(); ++slot) {
          Node* producer = builder.sole_producer(consumer.input(slot));
          if (!producer || producer->output() != consumer.input(slot) || has_control_flow(*producer))
            continue;
          if (const std::string kind = choose(*producer, consumer, slot); !kind.empty())
            return fuse(*producer, consumer, kind, builder);
        }
        return {};
      });
}

}  // namespace skewline
