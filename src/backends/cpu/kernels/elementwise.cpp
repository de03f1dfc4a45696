#include "backends/cpu/elementwise/chain.h"
#include "backends/cpu/elementwise/element_ops.h"
#include "ir/dtype.h"
#include "ops/fused.h"
#include "ops/operator_table.h"
#include "ops/quantized.h"

namespace skewline::cpu {
namespace {

bool has_loops(const Node& node) { return !element_ops_for(node).empty(); }

Kernel load_chain(Node& node, KernelWeights&) {
  const std::vector<Node*> members = members_of(node);
  const auto plan = [&node, members](const Shapes& shapes) -> Thunk {
    const Slot result = shapes.slot(node.output());
    const int64_t count = shapes.count(node.output());
    const size_t width = element_size(node.output()->dtype);
    return [=, chain = Chain(members, nullptr, shapes)](const Frame& frame) {
      frame.pool().run_ranges(count, kParallelElements, [&](int64_t begin, int64_t end, int) {
        chain.run(frame, begin, end - begin, frame.write(result) + begin * width);
      });
    };
  };
  return {.plan = plan, .takes_strides = [members](const Value* value, const Shapes& shapes) {
            return value != members.back()->output() && Chain::suits(value, shapes);
          }};
}

}  // namespace

std::vector<KernelInfo> elementwise_kernels() {
  std::vector<std::string_view> names = elementwise_types();
  names.insert(names.end(), {kChainKind, kQuantize, kDequantize, kFlipSign});
  return {{names, has_loops, load_chain, true},
          {{"QuickGelu"}, has_loops, load_chain, true, kMicrosoftDomain}};
}

}  // namespace skewline::cpu
