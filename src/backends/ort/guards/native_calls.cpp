#include "backends/ort/guards/native_calls.h"

#include "backends/ort/guards/agreement.h"
#include "backends/ort/guards/quantized_groups.h"
#include "backends/standalone.h"
#include "base/fail.h"
#include "ir/copy.h"
#include "ir/dtype.h"
#include "ops/fused.h"
#include "rewrite/driver.h"
#include "rewrite/fuser.h"
#include "rewrite/rules.h"

namespace skewline::ort {
namespace {

constexpr const char* kDomain = "skewline.native";

/// Types past this one are numbered differently in the library's interface.
bool can_pass(const Value* value) {
  return is_byte_sized(value->dtype) && value->dtype <= DType::Float8E5M2FNUZ;
}

/// Control flow stays with the library, and each node in its bodies is judged by itself.
bool can_call(const Node& node) {
  return node.subgraphs().empty() && cpu_backend().supports(node) &&
         std::ranges::all_of(node.operands(), can_pass) &&
         std::ranges::all_of(node.outputs(),
                             [](const Value* result) { return !result->is_used() || can_pass(result); });
}

bool needs_call(const Node& node) {
  return node.is(kFused) || (can_call(node) && !agrees_with_our_kernel(node) && !is_sound_in_integers(node));
}

bool may_join_call(const Node& node) {
  return (has_trait(node, Trait::Elementwise) || has_trait(node, Trait::View)) && can_call(node) &&
         !is_sound_in_integers(node) && !finishes_integer_product(node);
}

/// A program is planned anew for each value of the inputs that such an operand is computed from.
bool has_computed_shape_operand(const Node* node) {
  for (size_t slot = 0; slot < node->inputs().size(); ++slot) {
    if (node->input(slot) && !node->input(slot)->is_constant() && is_shape_operand(*node, slot)) return true;
  }
  return false;
}

std::string choose_call(Node& producer, Node& consumer, size_t) {
  if (std::ranges::any_of(members_of(consumer), has_computed_shape_operand)) return "";
  // Each fusion copies the body so far.
  constexpr size_t kMostMembers = 32;
  const bool joins = needs_call(producer) ? needs_call(consumer) || may_join_call(consumer)
                                          : needs_call(consumer) && may_join_call(producer);
  return joins && members_of(producer).size() + members_of(consumer).size() <= kMostMembers ? "call" : "";
}

/// The work of a node, and the values that its inputs and outputs stand for.
Extract work_of(Node& node) {
  const Graph* body = fused_body(node);
  if (!body) return extract(std::array{&node});
  Extract work{std::make_unique<Graph>(), node.inputs(), node.outputs()};
  Copier(*work.graph).copy_whole(*body);
  return work;
}

}  // namespace

/// One operator of the library's, which serves one node and is its own kernel.
class NativeCalls::Call : public OrtCustomOp {
 public:
  Call(NativeCalls& owner, std::string name, Module work)
      : OrtCustomOp{}, owner_(owner), name_(std::move(name)), work_(std::move(work)) {
    constexpr int64_t kLargeInMemory = 1 << 18;
    constexpr int64_t kLargeInProducts = 1 << 13;
    const bool multiplies = std::ranges::any_of(
        work_.graph->nodes(), [](const Node* node) { return find_op(*node) && find_op(*node)->flops; });
    least_for_all_threads_ = multiplies ? kLargeInProducts : kLargeInMemory;
    version = ORT_API_VERSION;
    GetName = [](const OrtCustomOp* op) { return self(op).name_.c_str(); };
    GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
    GetInputTypeCount = [](const OrtCustomOp* op) { return self(op).work_.graph->input_ports().size(); };
    GetOutputTypeCount = [](const OrtCustomOp* op) { return self(op).work_.graph->outputs().size(); };
    GetInputType = [](const OrtCustomOp* op, size_t index) {
      return static_cast<ONNXTensorElementDataType>(self(op).work_.graph->inputs()[index]->dtype);
    };
    GetOutputType = [](const OrtCustomOp* op, size_t index) {
      return static_cast<ONNXTensorElementDataType>(self(op).work_.graph->outputs()[index]->dtype);
    };
    GetInputCharacteristic =
        GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_REQUIRED; };
    GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
    CreateKernelV2 = [](const OrtCustomOp* op, const OrtApi*, const OrtKernelInfo*, void** kernel) {
      *kernel = const_cast<Call*>(&self(op));
      return OrtStatusPtr();
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      return static_cast<Call*>(kernel)->try_to_run(context);
    };
    KernelDestroy = [](void*) {};
  }

  const std::string& name() const { return name_; }

 private:
  static const Call& self(const OrtCustomOp* op) { return *static_cast<const Call*>(op); }

  OrtStatusPtr try_to_run(OrtKernelContext* context) noexcept try {
    run(Ort::KernelContext(context));
    return nullptr;
  } catch (...) {
    owner_.failure_ = std::current_exception();
    return Ort::GetApi().CreateStatus(ORT_FAIL, "a native kernel failed");
  }

  void run(Ort::KernelContext context) {
    std::vector<Datum> inputs;
    int64_t elements = 0;
    for (size_t index = 0; index < context.GetInputCount(); ++index) {
      const Ort::ConstValue value = context.GetInput(index);
      const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
      const Tensor tensor =
          Tensor::view(static_cast<DType>(info.GetElementType()), info.GetShape(), value.GetTensorRawData());
      elements += tensor.size();
      inputs.emplace_back(tensor);
    }
    const bool is_large = elements >= least_for_all_threads_ && owner_.device_.pool().size() > 1;
    std::unique_ptr<Program>& program = is_large ? on_all_threads_ : on_one_thread_;
    if (!program)
      program = lower_and_compile(clone(work_), is_large ? owner_.device_ : owner_.calling_thread_);
    const std::vector<Datum> results = program->run(inputs);
    owner_.device_.pool().park();
    for (size_t index = 0; index < results.size(); ++index) {
      const Tensor& result = results[index].tensor();
      std::ranges::copy(
          result.bytes(),
          static_cast<std::byte*>(context.GetOutput(index, result.shape()).GetTensorMutableRawData()));
    }
  }

  NativeCalls& owner_;
  std::string name_;
  Module work_;
  /// A number of input elements.
  int64_t least_for_all_threads_;
  /// Each is compiled when it is first needed, so a branch that never runs costs nothing.
  std::unique_ptr<Program> on_one_thread_;
  std::unique_ptr<Program> on_all_threads_;
};

NativeCalls::NativeCalls(Device& device) : device_(device), domain_(kDomain) {}
NativeCalls::~NativeCalls() = default;

void NativeCalls::gather(Module& part) {
  // The norms of a newer opset than the part's never reach the library, since they all become calls.
  constexpr int kFirstWithBothNorms = 23;
  apply_rules(part, normalization_rules(), {.opset = std::max(part.opset(), kFirstWithBothNorms)});
  apply_rules(part, {fusion_rule("fuse-call", "", choose_call)}, {});
}

void NativeCalls::take_over(Module& part) {
  // Whether a node needs a call can depend on its neighbours, which must still be there.
  std::vector<Node*> taken;
  part.graph->for_each_node([&](Node& node) {
    const Node* holder = node.graph().owner();
    if (!(holder && holder->is(kFused)) && node.is_used() && needs_call(node)) taken.push_back(&node);
  });
  for (Node* node : taken) replace(*node);
  part.graph->for_each_graph([](Graph& graph) {
    graph.sort();
    graph.drop_unused_constants();
  });
  if (!calls_.empty()) part.opsets[kDomain] = 1;
}

void NativeCalls::replace(Node& node) {
  Extract work = work_of(node);
  Call& call =
      calls_.emplace_back(*this, text("Call{}", calls_.size()), Module{.graph = std::move(work.graph)});
  domain_.Add(&call);
  Node& caller = node.graph().add_node({.type = call.name(), .domain = kDomain, .version = 1, .opaque = true},
                                       work.inputs, work.outputs.size());
  caller.position = node.position;
  for (size_t index = 0; Value* old : work.outputs) {
    Value* fresh = caller.output(index++);
    fresh->set_facts(*old);
    fresh->name = old->name;
    fresh->declared = std::make_shared<Type>(*old);
    old->replace_uses_with(fresh);
  }
  node.graph().erase(node);
}

void NativeCalls::register_with(Ort::SessionOptions& options) {
  if (!calls_.empty()) options.Add(domain_);
}

void NativeCalls::rethrow_failure() {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace skewline::ort
